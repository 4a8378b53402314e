"""Capture records, and provider response bodies that are logged without an envelope."""

import msgspec

from cacheledger.responses.models import Body, StreamEvents
from cacheledger.stages.extract.fast_path import SimpleBody, SimpleRecord
from cacheledger.stages.extract.formats.base import Format, RawObject
from cacheledger.stages.extract.records import Record, parse_call

# Any one of these identifies a response body.
_BODY_FIELDS = {
    *("usage", "usageMetadata", "usage_metadata", "choices", "candidates", "stopReason", "usage_info"),
    *("inputTextTokenCount", "generation_token_count", "generation_id", "expireTime"),
}
_ERROR_BODY_FIELDS = {"type", "error", "request_id"}

_decode_record = msgspec.json.Decoder(Record).decode
_decode_body = msgspec.json.Decoder(Body | StreamEvents).decode
_decode_simple_body = msgspec.json.Decoder(SimpleBody).decode


def _is_response_body(fields: RawObject) -> bool:
    is_error_body = "error" in fields and fields.keys() <= _ERROR_BODY_FIELDS
    return is_error_body or not _BODY_FIELDS.isdisjoint(fields)


CAPTURE = Format(
    "capture",
    matches_record=lambda fields: "response" in fields,
    parse_record=lambda text: (parse_call(_decode_record(text)),),
    decode_simple_record=msgspec.json.Decoder(SimpleRecord).decode,
)

BODY = Format(
    "body",
    matches_record=_is_response_body,
    parse_record=lambda text: (parse_call(Record(response=_decode_body(text))),),
    decode_simple_record=lambda text: Record(response=_decode_simple_body(text)),
)
