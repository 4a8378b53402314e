"""Vertex AI's request-response logs, exported from their BigQuery table."""

import re

import msgspec
from msgspec import Raw, Struct

from cacheledger.responses.models import Body, Response, has_value, try_decode_json
from cacheledger.responses.parsing import decode_response
from cacheledger.responses.summary import ABSENT, RawTimestamp
from cacheledger.stages.extract.formats.base import TOKEN_COUNT, Format, TableColumns
from cacheledger.stages.extract.formats.custom_labels import apply_custom_labels
from cacheledger.stages.extract.formats.embedded_json import decode_nested_value, unwrap_json
from cacheledger.stages.extract.formats.label_safety import select_safe_entries
from cacheledger.stages.extract.formats.providers.vertex_requests import decode_request
from cacheledger.stages.extract.formats.utc_timestamps import add_utc_offset
from cacheledger.stages.extract.nesting import check_embedded_json
from cacheledger.stages.extract.records import Call, Record, parse_call

_RESOURCE_NAME_PATTERN = re.compile(r"projects/([^/]+)/locations/([^/]+)")
_PUBLISHER_PREFIX_PATTERN = re.compile(r".*publishers/[^/]+/models/")
_TOKEN_COUNT_PATTERN = re.compile(r"(?i)(count|compute)-?tokens")


class _Row(Struct, gc=False):
    logging_time: RawTimestamp
    request_id: Raw = ABSENT  # a NUMERIC, which is exported as a string or as a number that can exceed 64 bits
    endpoint: str | None = None
    model: str | None = None
    api_method: str | None = None
    full_request: Raw = ABSENT
    full_response: Raw = ABSENT
    response_payload: Raw = ABSENT


class _HttpBody(Struct, gc=False):
    """The JSON form of the message in which `rawPredict` returns a partner model's response."""

    contentType: str
    data: bytes


_decode_row = msgspec.json.Decoder(_Row).decode


def _parse_row(text: bytes) -> tuple[Call]:
    """Return the call in the row `text`, whose JSON columns can be objects or strings."""
    row = _decode_row(text)
    request_json = unwrap_json(row.full_request)
    request = decode_request(request_json)
    record = Record(
        request_id=bytes(row.request_id).strip(b'"').decode() if has_value(row.request_id) else None,
        timestamp=add_utc_offset(row.logging_time),
        provider="vertex",
        model=_PUBLISHER_PREFIX_PATTERN.sub("", row.model or request.model or row.endpoint or ""),
        request=request_json,
    )
    if resource_name := _RESOURCE_NAME_PATTERN.search(f"{row.endpoint}/{request.model}/{row.model}"):
        project, record.region = resource_name.groups()
        record.tags = {"project": project}
    apply_custom_labels(record, select_safe_entries(request.get_labels()))
    if _TOKEN_COUNT_PATTERN.search(f"{row.api_method} {record.model}"):
        return ((record, TOKEN_COUNT),)
    record.response = _read_response(row)
    return (parse_call(record),)


def _read_response(row: _Row) -> Response:
    """Return the body or stream in the `full_response` of `row`, or else in its `response_payload`."""
    response_json = unwrap_json(row.full_response)
    if http_body := try_decode_json(response_json, _HttpBody):
        return http_body.data.decode()
    if has_value(response_json) and bytes(response_json) not in (b"{}", b'""'):
        response: Response = decode_response(response_json)
        return response
    chunks = decode_nested_value(row.response_payload, list[str]) or []
    if chunks and all(chunk.startswith("{") for chunk in chunks):
        check_embedded_json(chunks)
        return chunks[0] if len(chunks) == 1 else f"[{','.join(chunks)}]"
    # The chunks are server-sent events, or only the completion's text.
    return "\n".join(chunks) if any("data:" in chunk for chunk in chunks) else Body()


VERTEX_LOG = Format(
    "vertex_log",
    matches_record=lambda fields: "logging_time" in fields and not {"full_response", "api_method"}.isdisjoint(fields),
    parse_record=_parse_row,
    table_columns=TableColumns(
        required=("logging_time", "full_response"),
        optional=("request_id", "endpoint", "model", "api_method", "full_request", "response_payload"),
        counts=(),
        timestamp="logging_time",
    ),
)
