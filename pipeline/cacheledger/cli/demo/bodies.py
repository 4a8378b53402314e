"""Builders for synthetic response bodies in each provider's format."""

from typing import Any, NamedTuple

type Json = dict[str, Any]

_RESPONSE_TEXT = "A synthetic answer."


class TokenCounts(NamedTuple):
    """The disjoint token counts of a call: uncached input, cache reads, cache writes and output."""

    uncached: int
    read: int
    written: int
    output: int

    @property
    def prompt(self) -> int:
        """The number of input tokens, cached or not."""
        return self.uncached + self.read + self.written


def make_anthropic_message(call_id: str, model: str, tokens: TokenCounts) -> Json:
    """Return an Anthropic Messages response from `model`, with the ID `call_id` and the usage `tokens`."""
    usage = {
        "input_tokens": tokens.uncached,
        "cache_read_input_tokens": tokens.read,
        "cache_creation_input_tokens": tokens.written,
        "cache_creation": {"ephemeral_5m_input_tokens": tokens.written, "ephemeral_1h_input_tokens": 0},
        "output_tokens": tokens.output,
        "service_tier": "standard",
    }
    content = [{"type": "text", "text": _RESPONSE_TEXT}]
    return {"id": f"msg_{call_id}", "type": "message", "model": model, "content": content, "usage": usage}


def make_anthropic_stream(call_id: str, model: str, tokens: TokenCounts) -> list[Json]:
    """Return the events of an Anthropic stream from `model`, with the ID `call_id` and the usage `tokens`."""
    initial_message: Json = make_anthropic_message(call_id, model, tokens._replace(output=1)) | {"content": []}
    return [
        {"type": "message_start", "message": initial_message},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": _RESPONSE_TEXT}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": tokens.output}},
        {"type": "message_stop"},
    ]


def make_chat_completion(call_id: str, model: str, tokens: TokenCounts) -> Json:
    """Return an OpenAI Chat Completions response from `model`, with the ID `call_id` and the usage `tokens`."""
    usage = {
        "prompt_tokens": tokens.prompt,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.prompt + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.read},
    }
    choices = [{"index": 0, "message": {"role": "assistant", "content": _RESPONSE_TEXT}, "finish_reason": "stop"}]
    return {
        "id": f"chatcmpl-{call_id}",
        "object": "chat.completion",
        "model": model,
        "choices": choices,
        "usage": usage,
    }


def make_openai_response(call_id: str, model: str, tokens: TokenCounts) -> Json:
    """Return an OpenAI Responses API response from `model`, with the ID `call_id` and the usage `tokens`."""
    usage = {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {"cached_tokens": tokens.read, "cache_write_tokens": tokens.written},
        "output_tokens": tokens.output,
        "total_tokens": tokens.prompt + tokens.output,
    }
    output = [{"type": "message", "content": [{"type": "output_text", "text": _RESPONSE_TEXT}]}]
    return {"id": f"resp_{call_id}", "object": "response", "model": model, "output": output, "usage": usage}


def make_gemini_response(call_id: str, model: str, tokens: TokenCounts) -> Json:
    """Return a Gemini response from `model`, with the ID `call_id` and the usage `tokens`.

    One third of the output tokens are reported as thinking tokens.
    """
    thinking_tokens = tokens.output // 3
    usage = {
        "promptTokenCount": tokens.prompt,
        "cachedContentTokenCount": tokens.read,
        "candidatesTokenCount": tokens.output - thinking_tokens,
        "thoughtsTokenCount": thinking_tokens,
        "totalTokenCount": tokens.prompt + tokens.output,
    }
    candidates = [{"content": {"parts": [{"text": _RESPONSE_TEXT}]}, "finishReason": "STOP"}]
    return {"responseId": call_id, "modelVersion": model, "candidates": candidates, "usageMetadata": usage}


def make_converse_response(call_id: str, model: str, tokens: TokenCounts) -> Json:
    """Return a Bedrock Converse response with the usage `tokens`.

    The format has no ID or model field. `call_id` and `model` are accepted so that all builders share a signature.
    """
    usage = {
        "inputTokens": tokens.uncached,
        "cacheReadInputTokens": tokens.read,
        "cacheWriteInputTokens": tokens.written,
        "outputTokens": tokens.output,
        "totalTokens": tokens.prompt + tokens.output,
    }
    return {"output": {"message": {"content": [{"text": _RESPONSE_TEXT}]}}, "stopReason": "end_turn", "usage": usage}
