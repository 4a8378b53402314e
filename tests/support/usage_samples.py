"""A response in each API format with its expected token counts, and builders for iterations and cache events."""

import json

from support.builders import (
    make_chat_completion,
    make_converse_response,
    make_gemini_response,
    make_message,
    make_openai_response,
    make_record,
)


def make_usage_response(**usage):
    return {"id": "x", "model": "m", "usage": usage}


def make_iteration(iteration_type, input_tokens, output_tokens, model=None):
    """Return an entry of the `iterations` list in Anthropic's usage."""
    return {"type": iteration_type, "input_tokens": input_tokens, "output_tokens": output_tokens, "model": model}


def make_fallback_block(refusal_category):
    """Return the content block that records a fallback after a refusal in `refusal_category`."""
    return {"type": "fallback", "trigger": {"type": "refusal", "category": refusal_category}}


def make_cache_event(logged_at, expires_at=None, created_at="2026-12-08T10:00:00Z", model="gemini-3.8-flash", **labels):
    """Return the record of an event of a Gemini cache of two million tokens. Without `expires_at` it is a deletion.

    With the default model, storing the cache costs $1 per hour in 2026 and $2 per hour from 2027.
    """
    response = {"name": "cachedContents/abc"}
    if expires_at:
        response |= {"model": f"models/{model}", "createTime": created_at, "expireTime": expires_at}
        response |= {"usageMetadata": {"totalTokenCount": 2_000_000}}
    return make_record(response, "google", logged_at, **labels)


ANTHROPIC_MESSAGE_START = {
    "type": "message_start",
    "message": make_message(35, 16000, 1200, 2, cache_creation={"ephemeral_1h_input_tokens": 1200}),
}

# Each value is a response and its expected uncached input, cache read, cache write and output token counts.
SHAPES = {
    "anthropic-input-excludes-cache": (make_message(21, 900, 80, 34), (21, 900, 80, 34)),
    "chat-prompt-includes-cache": (
        make_chat_completion(1000, 50, prompt_tokens_details={"cached_tokens": 600, "cache_write_tokens": 300}),
        (100, 600, 300, 50),
    ),
    "deepseek-duplicate-read-counts": (
        make_chat_completion(1000, 5, prompt_cache_hit_tokens=640, prompt_tokens_details={"cached_tokens": 640}),
        (360, 640, 0, 5),
    ),
    "mistral-flat-count": (make_chat_completion(1000, 5, num_cached_tokens=640), (360, 640, 0, 5)),
    "together-flat-count": (make_chat_completion(1000, 5, cached_tokens=640), (360, 640, 0, 5)),
    "qwen-explicit-write": (
        make_chat_completion(1000, 5, prompt_tokens_details={"cache_creation_input_tokens": 900}),
        (100, 0, 900, 5),
    ),
    "completion-includes-reasoning": (
        make_chat_completion(10, 100, total_tokens=110, completion_tokens_details={"reasoning_tokens": 70}),
        (10, 0, 0, 100),
    ),
    "completion-excludes-reasoning": (
        make_chat_completion(10, 100, total_tokens=180, completion_tokens_details={"reasoning_tokens": 70}),
        (10, 0, 0, 170),
    ),
    "xai-grpc": (
        make_chat_completion(90, 7, total_tokens=117, reasoning_tokens=20, cached_prompt_text_tokens=60),
        (30, 60, 0, 27),
    ),
    "gemini-compatibility-omits-thinking": (
        make_chat_completion(35, 12, "gemini-2.5-pro", total_tokens=109),
        (35, 0, 0, 74),
    ),
    "mistral-prompt-excludes-audio": (
        make_chat_completion(9, 20, total_tokens=404, prompt_tokens_details={"audio_tokens": 375}),
        (384, 0, 0, 20),
    ),
    "embeddings": (make_usage_response(prompt_tokens=8, total_tokens=8), (8, 0, 0, 0)),
    "embeddings-with-only-a-total": (make_usage_response(total_tokens=8), (8, 0, 0, 0)),
    "responses-input-includes-cache": (
        make_openai_response(1000, 40, details={"cached_tokens": 700, "cache_write_tokens": 200}),
        (100, 700, 200, 40),
    ),
    "gemini-adds-thoughts-and-tool-results": (
        make_gemini_response(
            9000, 400, thoughtsTokenCount=2600, cachedContentTokenCount=4096, toolUsePromptTokenCount=96
        ),
        (5000, 4096, 0, 3000),
    ),
    "gemini-python-dump": (
        {
            "model_version": "m",
            "usage_metadata": {
                "prompt_token_count": 90,
                "cached_content_token_count": 60,
                "thoughts_token_count": None,
            },
        },
        (30, 60, 0, 0),
    ),
    "gemini-interactions": (
        make_usage_response(
            total_input_tokens=900,
            total_cached_tokens=600,
            total_tool_use_tokens=10,
            total_output_tokens=5,
            total_thought_tokens=7,
        ),
        (310, 600, 0, 12),
    ),
    "vertex-embeddings": ({"predictions": [{"embeddings": {"statistics": {"token_count": 3}}}] * 2}, (6, 0, 0, 0)),
    "converse-duplicate-read-counts": (
        make_converse_response(4, 2, cacheReadInputTokens=80, cacheReadInputTokenCount=80, cacheWriteInputTokens=50),
        (4, 80, 50, 2),
    ),
    "invoke-llama": ({"prompt_token_count": 158, "generation_token_count": 128}, (158, 0, 0, 128)),
    "invoke-titan": ({"inputTextTokenCount": 30.0, "results": [{"tokenCount": 29}]}, (30, 0, 0, 29)),
    "cohere-bills-only-billed-units": (
        make_usage_response(
            billed_units={"input_tokens": 5, "output_tokens": 9}, tokens={"input_tokens": 500}, cached_tokens=480
        ),
        (5, 0, 0, 9),
    ),
    "cohere-v1": ({"meta": {"billed_units": {"input_tokens": 5, "output_tokens": 9}}}, (5, 0, 0, 9)),
    "quoted-counts": (make_message("12", output="3"), (12, 0, 0, 3)),
    "anthropic-stream-delta-overrides-start": (
        [
            ANTHROPIC_MESSAGE_START,
            {
                "type": "message_delta",
                "usage": {"input_tokens": 900, "cache_read_input_tokens": None, "output_tokens": 480},
            },
        ],
        (900, 16000, 1200, 480),
    ),
    "chat-stream-last-chunk": ([{"id": "c", "usage": None}, make_chat_completion(10, 4), "[DONE]"], (10, 0, 0, 4)),
    "groq-stream": ([{"id": "c"}, {"x_groq": {"usage": {"prompt_tokens": 10, "completion_tokens": 4}}}], (10, 0, 0, 4)),
    "responses-stream": (
        [{"response": {"id": "r", "usage": None}}, {"delta": "hi"}, {"response": make_openai_response(10, 4)}],
        (10, 0, 0, 4),
    ),
    "gemini-stream-running-totals": ([make_gemini_response(12, 1), make_gemini_response(10, 4)], (10, 0, 0, 4)),
    "interactions-stream": (
        [
            {
                "event_type": "interaction.completed",
                "interaction": make_usage_response(total_input_tokens=10, total_output_tokens=4),
            }
        ],
        (10, 0, 0, 4),
    ),
    "converse-stream": ([{"messageStart": {}}, {"metadata": make_converse_response(10, 4)}], (10, 0, 0, 4)),
    "invoke-stream": (
        [
            {"inputTextTokenCount": 10},
            {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 10, "outputTokenCount": 4}},
        ],
        (10, 0, 0, 4),
    ),
    "cohere-stream": (
        [{"delta": {"usage": {"billed_units": {"input_tokens": 10, "output_tokens": 4}}}}],
        (10, 0, 0, 4),
    ),
    "body-as-a-json-string": (json.dumps(make_message(10, output=4)), (10, 0, 0, 4)),
    "server-sent-events": (
        f"event: x\r\ndata: {json.dumps(make_chat_completion(10, 4))}\r\n\r\ndata: [DONE]\r\n",
        (10, 0, 0, 4),
    ),
}
