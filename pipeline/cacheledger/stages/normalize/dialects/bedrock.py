"""The dialects of Bedrock Converse, and of InvokeModel for models whose response has counts but no usage object."""

from cacheledger.stages.normalize.dialects.base import Dialect, compute_uncached_tokens, read_count, read_nullable_count

_read_tokens = read_count("cache_read_input_tokens", "cache_read_input_token_count")
_write_tokens = read_count("cache_write_input_tokens", "cache_write_input_token_count")

CONVERSE = Dialect(
    name="bedrock_converse",
    marker_keys=("inputTokens", "outputTokens"),
    default_provider="bedrock",
    expressions={
        "uncached_input_tokens": compute_uncached_tokens(
            read_nullable_count("input_tokens"), _read_tokens + _write_tokens, includes_cache=False
        ),
        "cache_read_tokens": _read_tokens,
        "cache_write_tokens": _write_tokens,
        **{f"cache_write_{ttl}_tokens": read_count(f"cache_details.{ttl}") for ttl in ("5m", "30m", "1h")},
        "output_tokens": read_nullable_count("output_tokens"),
        "stated_total_tokens": read_nullable_count("total_tokens"),
    },
    ignored_paths=("server_tool_usage",),
)

INVOKE_MODEL = Dialect(
    name="bedrock_invoke",
    marker_keys=("inputTokenCount", "inputTextTokenCount", "generation_token_count"),
    default_provider="bedrock",
    expressions={
        "uncached_input_tokens": read_nullable_count(
            "input_token_count", "input_text_token_count", "prompt_token_count"
        ),
        "cache_read_tokens": read_count("cache_read_input_token_count"),
        "cache_write_tokens": read_count("cache_write_input_token_count"),
        "output_tokens": read_count("output_token_count", "total_output_text_token_count", "generation_token_count"),
    },
    ignored_paths=("invocation_latency", "first_byte_latency"),
)
