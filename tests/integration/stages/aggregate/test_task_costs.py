"""The `task_costs` mart."""

from support.builders import parse_usd
from support.cache_calls import make_call


def test_task_spans_midnight_and_defaults_to_session(project):
    task_calls = [
        make_call("00:01:00", day=8, uncached=4000, task_id="t", session_id="x"),
        make_call("23:59:00", day=7, uncached=9000, task_id="t", session_id="x"),
        make_call("23:58:00", day=7, uncached=1000, task_id="t", session_id="x"),
    ]
    project.write_log(
        *task_calls, make_call("10:00:00", uncached=500, session_id="s"), make_call("10:00:00", uncached=1)
    )

    project.run_pipeline()

    context_columns = ("first_context_tokens", "peak_context_tokens", "last_context_tokens")
    columns = ("task", "turns", "cost_usd", *context_columns, "growth_per_turn")
    assert [tuple(row[name] for name in columns) for row in project.read_mart("task_costs")] == [
        ("s", 1, parse_usd("0.0015"), 500, 500, 500, None),
        ("t", 3, parse_usd("0.042"), 1000, 9000, 4000, 1500),
    ]
