"""Splitting of JSON arrays into records."""

import io
import json
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from cacheledger.stages.extract.documents import DocumentReader
from cacheledger.stages.extract.lines import BlockReader
from support.builders import make_record


def test_array_rejects_only_invalid_or_truncated_elements(project):
    text = json.dumps([make_record(), make_record(tenant=[]), make_record(), make_record()], indent=1)

    project.write_file("logs/calls.json", text[:-30])
    truncated_marts = project.preview_marts()
    project.write_file("logs/calls.json", text)
    complete_marts = project.preview_marts()

    start_lines = [line_number for line_number, line in enumerate(text.splitlines(), 1) if line == " {"]
    assert truncated_marts["request_costs"]["line"].to_list() == start_lines[::2]
    assert truncated_marts["rejects"]["line"].to_list() == start_lines[1::2]
    assert len(complete_marts["request_costs"]) == 3
    assert complete_marts["rejects"]["line"].to_list() == [start_lines[1]]


@given(
    st.lists(st.text('"\\{}[]\n,é', max_size=12), min_size=1, max_size=6),
    st.integers(1, 40),
    st.sampled_from([None, 2]),
)
def test_document_reader_splits_array_at_any_block_size(routes, block_bytes, indent):
    elements = [{"route": route, "list": [{}]} for route in routes]
    content = json.dumps(elements, indent=indent, ensure_ascii=False).encode()
    blocks = BlockReader(io.BytesIO(content), len(content))
    blocks.read_block = partial(blocks.read_block, block_bytes)

    texts = [text for batch in DocumentReader(blocks, is_array=True) for text in batch.texts]

    assert [json.loads(text)["route"] for text in texts] == routes
