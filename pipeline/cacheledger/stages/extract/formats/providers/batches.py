"""The result files of batch APIs. Their calls have the batch tier even if the response does not state it."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cacheledger.common.labels import Label
from cacheledger.responses.exclusions import RecordSkippedError
from cacheledger.responses.models import Body, Response, has_value, try_decode_json
from cacheledger.responses.summary import ABSENT, RawTimestamp, Summary
from cacheledger.stages.extract.formats.base import Format, RawObject
from cacheledger.stages.extract.formats.custom_labels import apply_custom_labels
from cacheledger.stages.extract.formats.embedded_json import unwrap_json
from cacheledger.stages.extract.formats.label_safety import select_safe_entries
from cacheledger.stages.extract.formats.providers.vertex_requests import decode_request
from cacheledger.stages.extract.formats.utc_timestamps import add_utc_offset
from cacheledger.stages.extract.record_parsing import parse_nested_records
from cacheledger.stages.extract.records import Call, Record, parse_call

_FAILED_ITEM = RecordSkippedError("failed batch item")
_AZURE_FIELD_PATTERN = re.compile(rb'_filter(?:_results|(?<="content_filter)s)"\s*:')  # its content filters' results
_INLINE_RESULTS_PATTERN = re.compile(rb'"inlined(?:Responses|_responses)"\s*:\s*\[')
_MISTRAL_ITEM_ID_PATTERN = re.compile(r"batch-[0-9a-f]{8}-\d+-")


class _HttpResponse(Struct, gc=False):
    status_code: int | None = None
    request_id: Label = None
    body: Response = None


class _OpenAIItem(Struct, gc=False):
    """An item from OpenAI, or from a provider that uses its layout."""

    custom_id: Label
    id: Label = None
    response: _HttpResponse | None = None
    error: Raw = ABSENT


class _AnthropicResult(Struct, gc=False):
    type: str
    message: Body | None = None


class _AnthropicItem(Struct, gc=False):
    custom_id: Label
    result: _AnthropicResult


class _GeminiItem(Struct, gc=False):
    """An item from the Gemini API or from Vertex AI. Only Vertex has `processed_time`, and `status` "" on success."""

    name: Raw = ABSENT  # only a job has it
    key: Label = None
    custom_id: Label = None
    status: Any = None
    processed_time: RawTimestamp = None
    request: Raw = ABSENT
    metadata: Raw = ABSENT
    response: Body | str | None = None  # a BigQuery export has strings
    predictions: Raw = ABSENT  # instead of `response`, for embeddings
    error: Raw = ABSENT

    # Vertex copies the input's other columns to the output.
    tenant: Label = None
    route: Label = None


class _GeminiJob(Struct, gc=False):
    """A Gemini API batch job with inline results, or one of the nested objects that lead to them."""

    response: _GeminiJob | None = None  # in the REST API's operation
    output: _GeminiJob | None = None  # in the REST API's job
    dest: _GeminiJob | None = None  # in an SDK's job
    inlinedResponses: list[Raw] | _GeminiJob | None = None
    inlined_responses: list[Raw] | None = None


class _BedrockItem(Struct, gc=False):
    recordId: Label = None
    modelInput: Raw = ABSENT
    modelOutput: Body | None = None
    error: Raw = ABSENT


_decode_openai_item = msgspec.json.Decoder(_OpenAIItem).decode
_decode_anthropic_item = msgspec.json.Decoder(_AnthropicItem).decode
_decode_gemini_item = msgspec.json.Decoder(_GeminiItem).decode
_decode_bedrock_item = msgspec.json.Decoder(_BedrockItem).decode


def _parse_batch_call(record: Record, labels: Mapping[str, object], *, is_billed: bool) -> Call:
    """Return the call of `record` with the custom `labels` at the batch tier. It is skipped unless `is_billed`."""
    record.service_tier = "batch"
    apply_custom_labels(record, labels)
    return parse_call(record) if is_billed else (record, _FAILED_ITEM)


def _parse_openai_item(text: bytes) -> tuple[Call]:
    item = _decode_openai_item(text)
    response = item.response or _HttpResponse()
    record = Record(request_id=response.request_id or item.custom_id, response=response.body)
    labels: dict[str, Any] = {"custom_id": item.custom_id}
    if isinstance(body := response.body, Body):
        record.provider = _identify_provider(text, item, body)
        labels |= select_safe_entries(try_decode_json(body.metadata, dict[str, Any]) or {})
    is_billed = response.status_code == HTTPStatus.OK and not has_value(item.error)
    return (_parse_batch_call(record, labels, is_billed=is_billed),)


def _identify_provider(text: bytes, item: _OpenAIItem, body: Body) -> str | None:
    """Return the provider whose own fields are in `item`, its `text` or its `body`, or None if there are none."""
    if body.x_groq:
        return "groq"
    if _AZURE_FIELD_PATTERN.search(text):
        return "azure"
    return "mistral" if _MISTRAL_ITEM_ID_PATTERN.match(str(item.id)) else None


def _parse_anthropic_item(text: bytes) -> tuple[Call]:
    item = _decode_anthropic_item(text)
    record = Record(request_id=item.custom_id, response=item.result.message)
    return (_parse_batch_call(record, {"custom_id": item.custom_id}, is_billed=item.result.type == "succeeded"),)


def _parse_gemini_record(text: bytes) -> Sequence[Call]:
    """Return the calls in `text`, which is one item or a job with inline results."""
    item = _decode_gemini_item(text)
    if item.name and (item_texts := _list_inline_items(try_decode_json(Raw(text), _GeminiJob))):
        return parse_nested_records(item_texts, lambda item_text: _parse_gemini_item(_decode_gemini_item(item_text)))
    return _parse_gemini_item(item)


def _list_inline_items(job: _GeminiJob | None) -> list[Raw]:
    """Return the inline results of `job`, or an empty list if it has none."""
    content = job and (job.response or job.output or job.dest or job.inlinedResponses or job.inlined_responses)
    return _list_inline_items(content) if isinstance(content, _GeminiJob) else content or []


def _parse_gemini_item(item: _GeminiItem) -> tuple[Call]:
    request_json = unwrap_json(item.request)
    labels = decode_request(request_json).get_labels() or try_decode_json(item.metadata, dict[str, Any]) or {}
    custom_id = item.key or item.custom_id
    record = Record(
        request_id=custom_id or labels.get("key"),
        provider="vertex" if item.processed_time or item.status == "" else None,
        tenant=item.tenant,
        route=item.route,
        request=request_json,
        response=Body(predictions=item.predictions) if item.predictions else item.response,
    )
    is_billed = bool(record.response) and not item.status and not has_value(item.error)
    ids = {"custom_id": custom_id, "key": labels.get("key")}  # here, `key` is the item's id and not a credential
    _, result = _parse_batch_call(record, ids | select_safe_entries(labels), is_billed=is_billed)
    if not (isinstance(result, Summary) and (result.createTime or result.create_time)):
        record.timestamp = add_utc_offset(item.processed_time)
    return ((record, result),)


def _parse_bedrock_item(text: bytes) -> tuple[Call]:
    item = _decode_bedrock_item(text)
    # `recordId` is not the request id, because every job can number its records alike.
    record = Record(provider="bedrock", request=item.modelInput, response=item.modelOutput)
    return (_parse_batch_call(record, {"custom_id": item.recordId}, is_billed=not has_value(item.error)),)


def _is_openai_item(fields: RawObject) -> bool:
    if "custom_id" not in fields:
        return False
    response = try_decode_json(fields.get("response", ABSENT), dict[str, Raw])
    return "status_code" in response if response else "error" in fields


def _is_anthropic_item(fields: RawObject) -> bool:
    return "custom_id" in fields and "result" in fields


def _is_gemini_item(fields: RawObject) -> bool:
    if "status" in fields and ("processed_time" in fields or "instance" in fields):
        return True
    if "name" in fields and any(_INLINE_RESULTS_PATTERN.search(value) for value in fields.values()):
        return True
    has_capture_labels = not {"timestamp", "request_id", "provider", "tenant"}.isdisjoint(fields)
    inline_metadata = fields.get("metadata", ABSENT) if fields.keys() <= {"response", "metadata", "error"} else ABSENT
    has_key = "key" in fields or "key" in (try_decode_json(inline_metadata, dict[str, Raw]) or {})
    is_gemini_api_item = has_key and not {"response", "error", "status"}.isdisjoint(fields)
    is_vertex_item = "processed_time" in fields or ("status" in fields and "request" in fields)
    return not has_capture_labels and (is_gemini_api_item or is_vertex_item)


def _is_bedrock_item(fields: RawObject) -> bool:
    return "modelOutput" in fields or ("modelInput" in fields and "error" in fields)


OPENAI_BATCH = Format("openai_batch", _is_openai_item, _parse_openai_item)
ANTHROPIC_BATCH = Format("anthropic_batch", _is_anthropic_item, _parse_anthropic_item)
GEMINI_BATCH = Format("gemini_batch", _is_gemini_item, _parse_gemini_record)
BEDROCK_BATCH = Format(
    "bedrock_batch",
    _is_bedrock_item,
    _parse_bedrock_item,
    is_side_file=lambda path: path.endswith("/manifest.json.out"),
)
