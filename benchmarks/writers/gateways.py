"""Writers of the logs of gateways: LiteLLM's spend logs, Cloudflare AI Gateway and OpenRouter."""

from cacheledger.cli.demo.bodies import Json
from logs import Call, Writer, encode_csv, encode_json_lines, make_litellm_record

_PRICE_ENTRY_KEY_COUNT = 150  # LiteLLM logs every key of its price list, and most are null
_PRICE_ENTRY = dict.fromkeys(f"cost_per_unit_{index}" for index in range(_PRICE_ENTRY_KEY_COUNT))


def _make_spend_log_row(call: Call) -> Json:
    payload = make_litellm_record(call)
    metadata = payload["metadata"] | {
        "user_api_key_team_alias": f"{call.tenant}-team",
        "spend_logs_metadata": {"route": call.route},
        "cost_breakdown": {"original_cost": float(call.cost_usd), "service_tier": None, "tool_usage_cost": 0.0},
        "model_map_information": {"model_map_key": call.model, "model_map_value": _PRICE_ENTRY},
    }
    return {
        "request_id": call.response_id,
        "call_type": "acompletion",
        "spend": float(call.cost_usd),
        "prompt_tokens": call.token_counts.prompt,
        "completion_tokens": call.token_counts.output,
        "startTime": call.timestamp.replace(tzinfo=None).isoformat(" ", "milliseconds"),
        "model": payload["model"],
        "model_group": "chat",
        "custom_llm_provider": payload["custom_llm_provider"],
        "metadata": metadata,
        "cache_hit": "None",
        "request_tags": ["plan:gold", "User-Agent: OpenAI"],
        "team_id": call.tenant,
        "messages": {},
        "response": {},
        "status": "success",
    }


def _make_cloudflare_entry(call: Call) -> Json:
    counts = call.token_counts
    input_tokens = counts.uncached if call.provider == "anthropic" else counts.prompt
    return {
        "id": call.id,
        "created_at": call.timestamp,
        "provider": call.provider.replace("google", "google-ai-studio"),
        "model": call.model,
        "path": "chat/completions",
        "success": True,
        "cached": False,
        "tokens_in": input_tokens,
        "tokens_out": counts.output,
        "metadata": {"tenant": call.tenant, "route": call.route},
        "cost": float(call.cost_usd),
        "usage_metadata": {
            "total_tokens": input_tokens + counts.output,
            "input_cached_tokens": counts.read,
            "input_cache_creation_tokens": counts.written,
        },
    }


def _make_openrouter_row(call: Call) -> Json:
    return {
        "generation_id": f"gen-{call.id}",
        "created_at": call.timestamp.replace(tzinfo=None).isoformat(" ", "milliseconds"),
        "cost_total": call.cost_usd,
        "tokens_prompt": call.token_counts.prompt,
        "tokens_completion": call.token_counts.output,
        "tokens_cached": call.token_counts.read,
        "model_permaslug": f"{call.provider}/{call.model}",
        "provider_name": "OpenAI",
        "variant": "standard",
        "api_key_name": call.tenant,
    }


WRITERS = {
    "litellm_spend_logs": Writer(lambda calls: encode_json_lines(map(_make_spend_log_row, calls))),
    "litellm_csv": Writer(lambda calls: encode_csv(map(_make_spend_log_row, calls))),
    "cloudflare": Writer(lambda calls: encode_json_lines(map(_make_cloudflare_entry, calls))),
    "openrouter_csv": Writer(lambda calls: encode_csv(map(_make_openrouter_row, calls)), "gpt"),
}
