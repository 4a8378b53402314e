"""The `prefix_key` of a record that includes its request."""

from support.builders import make_record


def test_prefix_key_depends_only_on_tools_and_system_prompt(project):
    tools = [{"name": "a"}, {"name": "b"}]
    blocks_with_marker = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    requests = [
        {"system": "Be brief.", "tools": tools, "messages": [{"role": "user", "content": "one"}]},
        {"tools": tools, "system": blocks_with_marker, "messages": [{"role": "user", "content": "two"}]},
        {"system": "Be brief.", "tools": tools[::-1]},
        {"system": "Be long.", "tools": tools},
        {"messages": [{"role": "user", "content": "no prefix"}]},
    ]

    rows = project.price_records(*(make_record(request=request) for request in requests))

    original, equivalent, reordered_tools, other_prompt, no_prefix = (row["prefix_key"] for row in rows)
    assert original == equivalent
    assert len({equivalent, reordered_tools, other_prompt}) == 3
    assert no_prefix is None
