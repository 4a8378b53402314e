"""Location of the usage object, which each API stores in a different field."""

import msgspec
from msgspec import Raw, Struct

from cacheledger.responses.models import Body, decode_field, has_value, try_decode_json
from cacheledger.responses.summary import ABSENT

MIN_USAGE_BYTES = len("null") + 1
MAX_USAGE_BYTES = 1 << 20

_COHERE_USAGE_KEYS = ("billed_units", "tokens", "cached_tokens")
_TOP_LEVEL_COUNTS = ("prompt_token_count", "generation_token_count", "inputTextTokenCount")
_TITAN_OUTPUT_COUNT = "totalOutputTextTokenCount"


class _EmbeddingStatistics(Struct):
    token_count: float = 0


class _Result(Struct):
    """An element of Titan's `results`, of Vertex's `predictions` or of an image API's `data`."""

    tokenCount: float = 0
    embeddings: _Result | None = None
    statistics: _EmbeddingStatistics | None = None
    url: Raw = ABSENT
    b64_json: Raw = ABSENT


def find_usage(body: Body) -> bytes:
    """Return the usage object of `body` as JSON, or empty bytes if it has no counts.

    Raises:
        RecordRejectedError: A count outside a usage object is not a number.
    """
    for usage in (body.usage, body.usageMetadata, body.usage_metadata, body.usage_info, body.invocation_metrics):
        if has_value(usage):
            return bytes(usage)
    groq_extension = try_decode_json(body.x_groq, Body)
    if groq_extension and has_value(groq_extension.usage):
        return bytes(groq_extension.usage)
    cohere_meta = try_decode_json(body.meta, dict[str, Raw]) or {}
    if "billed_units" in cohere_meta:
        return msgspec.json.encode({key: cohere_meta[key] for key in _COHERE_USAGE_KEYS if key in cohere_meta})
    return _build_usage_from_counts(body)


def _build_usage_from_counts(body: Body) -> bytes:
    """Collect the counts of a `body` without a usage object into one, under the names that the API gives them."""
    results = try_decode_json(body.results or body.predictions or body.data, list[_Result]) or []
    statistics = [result.embeddings.statistics for result in results if result.embeddings]
    counts = {name: decode_field(body, name, float) for name in _TOP_LEVEL_COUNTS}
    counts[_TITAN_OUTPUT_COUNT] = (
        decode_field(body, _TITAN_OUTPUT_COUNT, float) or sum(result.tokenCount for result in results) or None
    )
    counts["token_count"] = sum(entry.token_count for entry in statistics if entry) or None
    counts["images"] = sum(has_value(result.url) or has_value(result.b64_json) for result in results) or None
    usage = {name: count for name, count in counts.items() if count is not None}
    return msgspec.json.encode(usage) if usage else b""
