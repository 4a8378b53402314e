"""Conversion of Langfuse's rows to calls. Each observation and each trace becomes one record."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from cacheledger.responses.exclusions import RecordSkippedError
from cacheledger.responses.summary import Summary
from cacheledger.stages.extract.formats.base import (
    ERROR_RESPONSE,
    NOT_A_CALL,
    Format,
    KnownRecordSkippedError,
    RawObject,
    TableColumns,
)
from cacheledger.stages.extract.formats.counts import encode_counts
from cacheledger.stages.extract.formats.custom_labels import apply_custom_labels, split_tags
from cacheledger.stages.extract.formats.embedded_json import decode_nested_value
from cacheledger.stages.extract.formats.label_safety import select_safe_entries
from cacheledger.stages.extract.formats.langfuse.metadata import Metadata, decode_map, read_metadata
from cacheledger.stages.extract.formats.langfuse.rows import Row, decode_row
from cacheledger.stages.extract.formats.langfuse.usage import read_usage
from cacheledger.stages.extract.formats.otlp.attributes import DELEGATION, parse_span_attributes, read_logged_cost
from cacheledger.stages.extract.formats.otlp.producers import identify_provider
from cacheledger.stages.extract.formats.otlp.usage import parse_count
from cacheledger.stages.extract.formats.utc_timestamps import add_utc_offset
from cacheledger.stages.extract.record_parsing import parse_nested_records
from cacheledger.stages.extract.records import Call, CallResult, Record

_CALL_TYPES = ("GENERATION", "EMBEDDING")
_TRACE_SPAN = "trace"  # a trace is the parent of its root observations, so that they inherit its labels
_NOT_A_GENERATION = RecordSkippedError("not a generation")
_OTHER_OBSERVATION = KnownRecordSkippedError(str(_NOT_A_GENERATION))
# An export's files are named after the time of the export.
_SIDE_FILE_PATTERN = re.compile(r"/(scores|manifests)/\d{4}-\d\d-\d\dT[^/]*$")


class _ModelParameters(Struct, gc=False):
    service_tier: str | None = None


def _parse_row(text: bytes) -> Sequence[Call]:
    """Return the record of the observation in `text`, or those of a trace and of the observations that it contains."""
    row = decode_row(text)
    if row.type or row.start_time or row.startTime:
        return (_parse_observation(row, {}),)
    trace = row.trace or row
    labels = {"trace_name": trace.name} | _read_labels(trace, read_metadata(trace.metadata))
    record = Record(timestamp=add_utc_offset(trace.timestamp), span_id=f"{trace.id}-{_TRACE_SPAN}")
    apply_custom_labels(record, labels)
    observations = [entry for entry in row.observations or trace.observations or () if memoryview(entry)[0] == ord("{")]
    calls = parse_nested_records(observations, lambda entry: (_parse_observation(decode_row(entry), labels),))
    return [(record, _NOT_A_GENERATION if trace.id else NOT_A_CALL), *calls]


def _parse_observation(row: Row, trace_labels: dict[str, Any]) -> Call:
    """Return the call in `row`, or the reason it is not one. Its own labels override `trace_labels`."""
    metadata = read_metadata(row.metadata)
    record, result = Record(), None
    if metadata.span_attributes:
        record, result = parse_span_attributes(
            metadata.span_attributes, metadata.scope_name, has_failed=row.level == "ERROR"
        )
    trace_id = row.trace_id or row.traceId
    record.timestamp = add_utc_offset(row.start_time or row.startTime)
    record.request_id = record.span_id = f"{trace_id}-{row.id}"
    record.parent_span_id = f"{trace_id}-{row.parent_observation_id or row.parentObservationId or _TRACE_SPAN}"
    apply_custom_labels(record, trace_labels | _read_labels(row, metadata))
    if row.type not in _CALL_TYPES:
        if row.type == "TOOL" or result is DELEGATION:
            return record, DELEGATION
        return record, _OTHER_OBSERVATION if row.type and trace_id else _NOT_A_GENERATION
    return record, _summarize_generation(row, metadata, record, result)


def _summarize_generation(row: Row, metadata: Metadata, record: Record, span_result: CallResult | None) -> CallResult:
    """Return the summary of the generation `row`, and set the billing labels of its `record`.

    The usage in `span_result`, from the original span, is preferred: Langfuse drops or miscounts some of its counts.
    """
    summary = span_result if isinstance(span_result, Summary) else Summary()
    record.model = record.model or row.provided_model_name or row.providedModelName or row.model
    # LangChain says `openai` for every provider with a compatible API.
    logged_provider = None if metadata.langchain_provider == "openai" else metadata.langchain_provider
    record.provider = record.provider or identify_provider(logged_provider, record.model)
    parameters = decode_nested_value(row.model_parameters or row.modelParameters, _ModelParameters)
    summary.service_tier = summary.service_tier or (parameters.service_tier if parameters else None)
    if not summary.usage:
        record.producer = "langfuse"
        if details := _read_usage_details(row):
            counts, service_tier = read_usage(details, (record.model or "").lower(), is_litellm=metadata.is_litellm)
            summary.usage = encode_counts(counts)
            summary.service_tier = service_tier or summary.service_tier
        elif row.level == "ERROR":
            return ERROR_RESPONSE
        elif not record.model or (span_result and span_result is not summary):  # it only wraps other observations
            return span_result or NOT_A_CALL
    summary.id = summary.id or record.span_id  # an observation is exported again after each update
    summary.billing_facts = (summary.billing_facts or {}) | read_logged_cost(_read_cost(row)) or None
    return summary


def _read_usage_details(row: Row) -> dict[str, int | float]:
    """Return the counts of `row` that are not zero, by key."""
    entries = decode_map(row.usage_details or row.usageDetails) or decode_map(row.usage)
    if entries.pop("unit", None) not in (None, "TOKENS"):
        return {}
    return {key: count for key, value in entries.items() if (count := parse_count(value, "usage_details"))}


def _read_cost(row: Row) -> object:
    """Return Langfuse's estimate of the cost of `row` in USD, as a number or its text, or None."""
    cost = row.total_cost or row.totalCost or row.calculatedTotalCost
    return cost or decode_map(row.cost_details or row.costDetails).get("total")


def _read_labels(row: Row, metadata: Metadata) -> dict[str, Any]:
    """Return the labels of `row` and its `metadata`."""
    tags = decode_nested_value(row.tags or row.trace_tags or row.traceTags, list[Any])
    columns = {
        "user": row.user_id or row.userId,
        "session_id": row.session_id or row.sessionId,
        "environment": row.environment,
        "trace_name": row.trace_name or row.traceName,
        "prompt_name": row.prompt_name or row.promptName,
        "prompt_version": row.prompt_version or row.promptVersion,
    }
    return (
        {"project": row.project_id or row.projectId}
        | select_safe_entries(split_tags(tags or ()))
        | metadata.labels
        | {name: value for name, value in columns.items() if value}
    )


def _is_observation_or_trace(fields: RawObject) -> bool:
    if "id" not in fields:
        return "trace" in fields and "observations" in fields
    has_start = ("trace_id" in fields and "start_time" in fields) or ("traceId" in fields and "startTime" in fields)
    return (has_start and "type" in fields) or _is_trace(fields)


def _is_trace(fields: RawObject) -> bool:
    return "id" in fields and "timestamp" in fields and ("bookmarked" in fields or "htmlPath" in fields)


def _define_columns(required: tuple[str, ...], timestamp: str) -> TableColumns:
    """Return the columns of a table that has `required` and `timestamp`, and can have any other field of a row."""
    # A column also matches its name in camel case.
    fields = [name for name in Row.__struct_fields__ if name.islower() or name == "calculatedTotalCost"]
    names = [name for name in fields if name not in (*required, timestamp, "trace", "observations")]
    return TableColumns((*required, timestamp), tuple(names), counts=(), timestamp=timestamp)


LANGFUSE = Format(
    "langfuse",
    _is_observation_or_trace,
    _parse_row,
    table_columns=_define_columns(("id", "trace_id", "type"), "start_time"),
    is_side_file=lambda path: _SIDE_FILE_PATTERN.search(path) is not None,
)
# The legacy export's table of traces has other columns, and would otherwise be read as the flat format.
LANGFUSE_TRACES = Format(
    "langfuse_traces", _is_trace, _parse_row, table_columns=_define_columns(("id", "bookmarked"), "timestamp")
)
