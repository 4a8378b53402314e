"""Writers of OTLP exports: OpenInference spans, Vercel AI SDK spans and Claude Code's events."""

from collections.abc import Callable
from itertools import batched

from cacheledger.cli.demo.bodies import Json
from logs import Call, Writer, encode_json_lines, format_otlp_time, make_otlp_attributes, make_otlp_span

_CALLS_PER_EXPORT = 50
_RESOURCE = {"service.name": "shop", "telemetry.sdk.name": "opentelemetry", "deployment.environment": "production"}


def _make_openinference_spans(call: Call) -> list[Json]:
    """Return the span of `call`, and a parent span that has its tenant."""
    counts = call.token_counts
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.provider": call.provider,
        "llm.model_name": call.model,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": call.text,
        "llm.token_count.prompt": counts.prompt,
        "llm.token_count.completion": counts.output,
        "llm.token_count.total": counts.prompt + counts.output,
        "llm.token_count.prompt_details.cache_read": counts.read,
        "llm.token_count.prompt_details.cache_write": counts.written,
        "output.value": call.text,
    }
    parent_attributes = {"openinference.span.kind": "CHAIN", "metadata": f'{{"tenant": "{call.tenant}"}}'}
    return [make_otlp_span(call, "02", "01", attributes), make_otlp_span(call, "01", "", parent_attributes)]


def _make_vercel_spans(call: Call) -> list[Json]:
    """Return the span of `call` as version 6 writes it, and the parent span that repeats it."""
    counts = call.token_counts
    attributes = {
        "ai.model.provider": f"{call.provider}.chat",
        "ai.model.id": call.model,
        "ai.telemetry.functionId": call.route,
        "ai.telemetry.metadata.tenant": call.tenant,
        "ai.response.text": call.text,
        "ai.response.providerMetadata": f'{{"{call.provider}": {{}}}}',
        "ai.usage.inputTokens": counts.prompt,
        "ai.usage.inputTokenDetails.noCacheTokens": counts.uncached,
        "ai.usage.inputTokenDetails.cacheReadTokens": counts.read,
        "ai.usage.inputTokenDetails.cacheWriteTokens": counts.written,
        "ai.usage.outputTokens": counts.output,
    }
    call_attributes = {"ai.operationId": "ai.generateText.doGenerate", "ai.response.id": call.response_id}
    return [
        make_otlp_span(call, "02", "01", attributes | call_attributes),
        make_otlp_span(call, "01", "", attributes | {"ai.operationId": "ai.generateText"}),
    ]


def _make_claude_code_events(call: Call) -> list[Json]:
    """Return the event of `call`, and the event of a tool's result."""
    counts = call.token_counts
    session = {"tenant": call.tenant, "session.id": call.prefix_key, "user.email": "developer@example.com"}
    request = {
        "event.name": "api_request",
        "request_id": f"req_{call.id}",
        "model": call.model,
        "input_tokens": counts.uncached,
        "cache_read_tokens": counts.read,
        "cache_creation_tokens": counts.written,
        "output_tokens": counts.output,
        "cost_usd": call.cost_usd,
    }
    return [
        {"timeUnixNano": format_otlp_time(call), "attributes": make_otlp_attributes(session | event)}
        for event in (request, {"event.name": "tool_result", "tool_parameters": call.text})
    ]


def _make_writer(make_items: Callable[[Call], list[Json]], signal: str = "Spans", model_prefix: str = "") -> Writer:
    """Return a writer of exports of the `signal` `Spans` or `Logs`, whose items `make_items` builds for each call."""

    def make_export(calls: tuple[Call, ...]) -> Json:
        items = [item for call in calls for item in make_items(call)]
        scope_group = {"spans" if signal == "Spans" else "logRecords": items}
        resource = {"attributes": make_otlp_attributes(_RESOURCE)}
        return {f"resource{signal}": [{"resource": resource, f"scope{signal}": [scope_group]}]}

    return Writer(
        lambda calls: encode_json_lines(map(make_export, batched(calls, _CALLS_PER_EXPORT, strict=False))), model_prefix
    )


WRITERS = {
    "otlp_openinference": _make_writer(_make_openinference_spans),
    "otlp_vercel": _make_writer(_make_vercel_spans),
    "otlp_claude_code": _make_writer(_make_claude_code_events, "Logs", "claude"),
}
