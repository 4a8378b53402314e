"""Builders for provider responses and log records."""

import itertools
import json
from datetime import date
from decimal import Decimal

MILLION = 1_000_000
SECRET = "the launch code is swordfish"  # stands for prompt and completion text, which must never be stored
NOON = "2026-12-08T12:00:00Z"  # a Tuesday
TOKEN_COLUMNS = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")

_id_counter = itertools.count(1)


def make_december_day(day_of_month):
    return date(2026, 12, day_of_month)


def make_id(prefix="msg_"):
    """Return a new id that is long enough to identify a call without other fields."""
    return f"{prefix}{next(_id_counter):020}"


def make_message(uncached=1000, read=0, written=0, output=0, model="claude-sonnet-4-6", id=None, **usage):
    """Return an Anthropic response. Per million tokens, its default model costs $3 in, $0.30 read, $3.75 written, $15 out."""
    counts = {
        "input_tokens": uncached,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": output,
    }
    content = [{"type": "text", "text": SECRET}]
    return {"id": id or make_id(), "type": "message", "model": model, "content": content, "usage": counts | usage}


def make_chat_completion(prompt=1000, completion=0, model="gpt-4o", **usage):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    choices = [{"message": {"content": SECRET}}]
    return {"id": make_id("chatcmpl-"), "model": model, "choices": choices, "usage": counts | usage}


def make_openai_response(prompt=1000, output=0, model="gpt-6.1-sol", details=None, **body):
    usage = {"input_tokens": prompt, "input_tokens_details": details or {"cached_tokens": 0}, "output_tokens": output}
    return {"id": make_id("resp_"), "object": "response", "model": model, "output": [], "usage": usage} | body


def make_gemini_response(prompt=1000, output=0, model="gemini-3.8-flash", **usage):
    counts = {"promptTokenCount": prompt, "candidatesTokenCount": output}
    candidates = [{"content": {"parts": [{"text": SECRET}]}}]
    return {
        "responseId": make_id(""),
        "modelVersion": model,
        "candidates": candidates,
        "usageMetadata": counts | usage,
    }


def make_converse_response(uncached=1000, output=0, **usage):
    counts = {"inputTokens": uncached, "outputTokens": output}
    return {"output": {"message": {"content": [{"text": SECRET}]}}, "usage": counts | usage}


def make_record(body=None, provider="anthropic", timestamp=NOON, tenant="acme", **labels):
    """Return a capture record for the response `body`. A `timestamp` that is only a date means noon UTC."""
    timestamp = f"{timestamp}T12:00:00Z" if isinstance(timestamp, str) and len(timestamp) == 10 else timestamp
    envelope = {"request_id": make_id("r"), "timestamp": timestamp, "provider": provider, "tenant": tenant}
    return envelope | {"response": make_message() if body is None else body} | labels


def encode_lines(*records):
    """Return `records` as JSON Lines. A record given as bytes is written unchanged."""
    return b"".join((entry if isinstance(entry, bytes) else json.dumps(entry).encode()) + b"\n" for entry in records)


def get_token_counts(row):
    return tuple(row[name] for name in TOKEN_COLUMNS)


def parse_usd(text):
    return None if text is None else Decimal(text)
