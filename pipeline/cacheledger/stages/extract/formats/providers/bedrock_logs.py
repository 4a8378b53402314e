"""Amazon Bedrock's model invocation logs, as delivered to S3 or through CloudWatch Logs."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cacheledger.responses.models import Body, Response
from cacheledger.responses.summary import ABSENT, RawTimestamp, Summary, get_usage_objects
from cacheledger.stages.extract.formats.base import ERROR_RESPONSE, TOKEN_COUNT, Format, RawObject
from cacheledger.stages.extract.formats.counts import Count
from cacheledger.stages.extract.formats.custom_labels import apply_custom_labels
from cacheledger.stages.extract.formats.field_mapping import create_mapped_parser
from cacheledger.stages.extract.formats.label_safety import select_safe_entries
from cacheledger.stages.extract.formats.providers import cloudwatch
from cacheledger.stages.extract.records import Call, Record, parse_call

# Bedrock stores a large body in a separate file, and the entry that refers to it has the call's counts.
_SIDE_FILE_PATTERN = re.compile(r"/data/[0-9a-f-]{36}_(in|out)put\b|/amazon-bedrock-logs-permission-check$")
_CACHE_MARKER_PATTERN = re.compile(rb'"cache(?:_control|Point)"\s*:\s*\{([^{}]*)\}')
_TTL_PATTERN = re.compile(rb'"ttl"\s*:\s*"(\d+[mh])"')
_CACHE_COUNT_PATTERN = re.compile(rb'[cC]ache\w*"\s*:\s*[1-9]')
_DEFAULT_TTL = b"5m"


class _Input(Struct, gc=False):
    inputTokenCount: Count = None
    cacheReadInputTokenCount: Count = None
    cacheWriteInputTokenCount: Count = None
    inputBodyJson: Raw = ABSENT


class _Output(Struct, gc=False):
    outputTokenCount: Count = None
    outputBodyJson: Response = None


class _Identity(Struct, gc=False):
    arn: str | None = None


class _LogEntry(Struct, gc=False):
    modelId: str
    timestamp: RawTimestamp = None
    requestId: str | None = None
    operation: str | None = None
    region: str | None = None
    accountId: str | int | None = None
    identity: _Identity | None = None
    errorCode: str | int | None = None
    requestMetadata: dict[str, Any] | None = None
    input: _Input | None = None
    output: _Output | None = None


_decode_entry = msgspec.json.Decoder(_LogEntry).decode


def _parse_entry(text: bytes) -> tuple[Call]:
    """Return the call in `text`, with its response body's usage if that is complete, or else the entry's counts."""
    entry = _decode_entry(text)
    entry_input = entry.input or _Input()
    entry_output = entry.output or _Output()
    record = Record(
        request_id=entry.requestId,
        timestamp=entry.timestamp,
        provider="bedrock",
        model=entry.modelId,
        region=entry.region,
        cache_ttl=_find_cache_ttl(entry_input.inputBodyJson),
        request=entry_input.inputBodyJson,
        response=entry_output.outputBodyJson or Body(),
    )
    caller = {"identity": entry.identity and entry.identity.arn, "account": entry.accountId}
    apply_custom_labels(
        record,
        select_safe_entries(entry.requestMetadata or {}) | {name: value for name, value in caller.items() if value},
    )
    if entry.operation == "CountTokens":
        return ((record, TOKEN_COUNT),)

    _, result = parse_call(record)
    summary = result if isinstance(result, Summary) else Summary()
    usage = get_usage_objects([summary])[0]
    if not entry_output.outputTokenCount:
        if usage or result is not summary:
            return ((record, result),)
        if entry.errorCode:
            return ((record, ERROR_RESPONSE),)
    is_cut_short = (summary.billing_facts or {}).pop("is_cut_short", False)
    if not usage or is_cut_short or _omits_cache_counts(usage, entry_input):
        summary.usage = _encode_entry_counts(entry_input, entry_output)
    return ((record, summary),)


def _omits_cache_counts(usage: Raw, entry_input: _Input) -> bool:
    """Return whether `entry_input` has cache tokens and the body's `usage` has none."""
    has_cache_tokens = entry_input.cacheReadInputTokenCount or entry_input.cacheWriteInputTokenCount
    return bool(has_cache_tokens) and not _CACHE_COUNT_PATTERN.search(usage)


def _encode_entry_counts(entry_input: _Input, entry_output: _Output) -> Raw:
    """Return the counts of an entry as a usage object. Unlike a body's, they do not split cache writes by TTL."""
    counts = {
        "inputTokenCount": entry_input.inputTokenCount,
        "cacheReadInputTokenCount": entry_input.cacheReadInputTokenCount,
        "cacheWriteInputTokenCount": entry_input.cacheWriteInputTokenCount,
        "outputTokenCount": entry_output.outputTokenCount,
    }
    return Raw(msgspec.json.encode({name: count for name, count in counts.items() if count is not None}))


def _find_cache_ttl(request: Raw) -> str | None:
    """Return the TTL of the cache markers in `request`, or None if none has one.

    Different TTLs are joined with `+`. That is not a valid TTL, so writes that the usage does not split are unpriced.
    """
    if not _TTL_PATTERN.search(request):
        return None
    ttl_matches = map(_TTL_PATTERN.search, _CACHE_MARKER_PATTERN.findall(request))
    return b"+".join(sorted({match[1] if match else _DEFAULT_TTL for match in ttl_matches})).decode() or None


def _is_log_record(fields: RawObject) -> bool:
    return ("schemaType" in fields and "modelId" in fields) or cloudwatch.is_envelope(fields, b"ModelInvocationLog")


BEDROCK_LOG = Format(
    "bedrock_log",
    _is_log_record,
    cloudwatch.add_envelope_support(_parse_entry),
    create_mapped_parser=lambda paths: cloudwatch.add_envelope_support(create_mapped_parser(_parse_entry, paths)),
    is_side_file=lambda path: _SIDE_FILE_PATTERN.search(path) is not None,
)
