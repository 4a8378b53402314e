"""Seeded synthetic calls with their exact cost, and writers that encode the same calls in every source format."""

import csv
import io
import random
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import batched
from operator import mul
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from cacheledger.cli.demo import bodies
from cacheledger.cli.demo.bodies import Json, TokenCounts

START_TIMESTAMP = datetime(2026, 1, 1, tzinfo=UTC)

# Each model's body builder, and its USD per million uncached, read, written and output tokens throughout 2026.
_MODELS = {
    ("anthropic", "claude-sonnet-5-5"): (bodies.make_anthropic_message, "2 0.1 2.5 10"),
    ("anthropic", "claude-haiku-4-5"): (bodies.make_anthropic_message, "1 0.1 1.25 5"),
    ("openai", "gpt-4o"): (bodies.make_chat_completion, "2.5 1.25 0 10"),
    ("openai", "gpt-5-mini"): (bodies.make_chat_completion, "0.25 0.025 0 2"),
    ("google", "gemini-3.8-flash"): (bodies.make_gemini_response, "0.75 0.075 0 3.75"),
}
_RATES = {key: [Decimal(rate) for rate in rates.split()] for key, (_, rates) in _MODELS.items()}
_RESPONSE_ID_PREFIXES = {"anthropic": "msg_", "openai": "chatcmpl-"}
_MILLISECONDS_PER_DAY = 86_400_000
_CACHE_WRITE_PROBABILITY = 0.2
_ROUTE_COUNT = 8
_WORDS_PER_STREAM_EVENT = 5
_CALLS_PER_OTLP_RECORD = 50
_TOOL_RESULT_LENGTH_FACTOR = 8  # tool results are most of a transcript's bytes
_PARQUET_BATCH_ROWS = 50_000
_encode_json = msgspec.json.encode


class Call(NamedTuple):
    """A synthetic call.

    `text` is its completion, and also its prompt in the formats that log one. Only capture records have `extra_labels`.
    """

    id: str
    timestamp: datetime
    provider: str
    model: str
    tenant: str
    route: str
    prefix_key: str
    token_counts: TokenCounts
    text: str
    extra_labels: Json = {}

    @property
    def cost_usd(self) -> Decimal:
        """The cost at list prices, computed independently of the pipeline."""
        rates = _RATES[self.provider, self.model]
        return sum(map(mul, self.token_counts, rates, strict=True), Decimal(0)) / 1_000_000

    @property
    def body(self) -> Json:
        """The response body in the provider's format."""
        make_body, _ = _MODELS[self.provider, self.model]
        template = _encode_json(make_body(self.id, self.model, self.token_counts))
        body: Json = msgspec.json.decode(template.replace(b'"A synthetic answer."', _encode_json(self.text)))
        return body | {"created": int(self.timestamp.timestamp())}

    @property
    def response_id(self) -> str:
        """The id that `body` contains."""
        return _RESPONSE_ID_PREFIXES.get(self.provider, "") + self.id


type CallEncoder = Callable[[Iterable[Call]], Iterable[bytes]]


def generate_calls(
    call_count: int,
    day_count: int = 1,
    tenant_count: int = 300,
    prefixes_per_tenant: int = 4,
    mean_word_count: int = 150,
    seed: int = 1,
    day_offset: int = 0,
) -> Iterator[Call]:
    """Yield random calls at evenly spaced timestamps.

    Args:
        call_count: The number of calls.
        day_count: The number of days that the calls span.
        tenant_count: The number of tenants. The distribution is skewed toward the first ones.
        prefixes_per_tenant: The number of distinct prefix keys of each tenant.
        mean_word_count: The mean number of words in a completion.
        seed: The seed of the random generator.
        day_offset: The number of days from `START_TIMESTAMP` to the first call.
    """
    random_generator = random.Random(seed)
    randint, choice = random_generator.randint, random_generator.choice
    texts = _generate_texts(random_generator, mean_word_count)
    models = list(_MODELS)
    for index in range(call_count):
        provider, model = choice(models)
        has_cache_write = provider == "anthropic" and random_generator.random() < _CACHE_WRITE_PROBABILITY
        write_tokens = randint(1024, 8000) if has_cache_write else 0
        read_tokens = choice((0, 6000, 24_000, randint(1024, 80_000)))
        token_counts = TokenCounts(randint(1, 4000), read_tokens, write_tokens, randint(1, 1500))
        tenant = f"tenant-{int(tenant_count * random_generator.random() ** 3)}"
        route = f"/route-{random_generator.randrange(_ROUTE_COUNT)}"
        prefix_key = f"{tenant}-{random_generator.randrange(prefixes_per_tenant)}"
        call_id = f"{random_generator.getrandbits(96):024x}"
        elapsed_milliseconds = day_count * _MILLISECONDS_PER_DAY * index // call_count
        timestamp = START_TIMESTAMP + timedelta(days=day_offset, milliseconds=elapsed_milliseconds)
        yield Call(call_id, timestamp, provider, model, tenant, route, prefix_key, token_counts, choice(texts))


def _generate_texts(random_generator: random.Random, mean_word_count: int) -> list[str]:
    """Return a pool of random texts, which include a non-ASCII character and characters that JSON escapes."""
    randint, choices = random_generator.randint, random_generator.choices
    vocabulary = ["".join(choices("etaoinshrdlu", k=randint(1, 10))) for _ in range(2000)]
    vocabulary += ["é", '"', "\n"] * 20
    min_word_count, max_word_count = mean_word_count // 4, mean_word_count * 7 // 4
    return [" ".join(choices(vocabulary, k=randint(min_word_count, max_word_count))) for _ in range(300)]


def make_capture_record(call: Call) -> Json:
    """Return `call` as a record of the `capture` format."""
    labels = {"provider": call.provider, "tenant": call.tenant, "route": call.route, "prefix_key": call.prefix_key}
    labels |= call.extra_labels
    return {"request_id": f"req_{call.id}", "timestamp": call.timestamp, **labels, "response": call.body}


def _make_stream_events(call: Call) -> list[Json]:
    """Return the response of `call` as the provider's stream events."""
    deltas = [" ".join(batch) for batch in batched(call.text.split(" "), _WORDS_PER_STREAM_EVENT, strict=False)]
    if call.provider == "anthropic":
        start_event, _, *end_events = bodies.make_anthropic_stream(call.id, call.model, call.token_counts)
        event = {"type": "content_block_delta", "index": 0}
        delta_events = [event | {"delta": {"type": "text_delta", "text": delta}} for delta in deltas]
        return [start_event, *delta_events, *end_events]
    final_event = call._replace(text="").body
    if call.provider == "openai":
        event = {"id": final_event["id"], "object": "chat.completion.chunk", "model": call.model, "usage": None}
        return [*(event | {"choices": [{"delta": {"content": delta}}]} for delta in deltas), final_event]
    return [final_event | {"candidates": [{"content": {"parts": [{"text": delta}]}}]} for delta in deltas]


def _make_streamed_record(call: Call) -> Json:
    return make_capture_record(call) | {"response": _make_stream_events(call)}


def _make_server_sent_record(call: Call) -> Json:
    stream = "".join(f"data: {_encode_json(event).decode()}\n\n" for event in _make_stream_events(call))
    return make_capture_record(call) | {"response": stream}


def _make_json_string_record(call: Call) -> Json:
    return make_capture_record(call) | {"response": _encode_json(call.body).decode()}


def _make_batch_result(call: Call) -> Json:
    """Return `call` as a result of its provider's batch API."""
    if call.provider == "anthropic":
        return {"custom_id": call.id, "result": {"type": "succeeded", "message": call.body}}
    if call.provider == "openai":
        response = {"status_code": 200, "request_id": call.id, "body": call.body}
        return {"id": f"batch_req_{call.id}", "custom_id": call.id, "response": response, "error": None}
    return {"key": call.id, "response": call.body}


def _make_bedrock_record(call: Call) -> Json:
    """Return a Haiku `call` as a Bedrock invocation log. Half have no body, as when it is too large to log."""
    output: Json = {"outputTokenCount": call.token_counts.output}
    if call.token_counts.output % 2:
        output["outputBodyJson"] = bodies.make_converse_response(call.id, call.model, call.token_counts)
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": call.timestamp,
        "region": "us-east-1",
        "requestId": call.id,
        "operation": "Converse",
        "modelId": "global.anthropic.claude-haiku-4-5-20251001-v1:0",
        "requestMetadata": {"tenant": call.tenant},
        "input": {
            "inputTokenCount": call.token_counts.uncached,
            "cacheReadInputTokenCount": call.token_counts.read,
            "cacheWriteInputTokenCount": call.token_counts.written,
            "inputBodyJson": {"messages": [{"role": "user", "content": [{"text": call.text}]}]},
        },
        "output": output,
    }


def make_litellm_record(call: Call) -> Json:
    """Return `call` as a LiteLLM logging payload."""
    response = bodies.make_chat_completion(call.id, call.model, call.token_counts)
    cache_counts = {
        "cache_read_input_tokens": call.token_counts.read,
        "cache_creation_input_tokens": call.token_counts.written,
    }
    provider = call.provider.replace("google", "gemini")
    return {
        "id": call.response_id,
        "status": "success",
        "startTime": call.timestamp.timestamp(),
        "model": f"{provider}/{call.model}",
        "custom_llm_provider": provider,
        "cache_hit": False,
        "response_cost": float(call.cost_usd),
        "messages": [{"role": "user", "content": call.text}],
        "metadata": {"user_api_key_team_id": call.tenant, "usage_object": response["usage"] | cache_counts},
        "response": response,
    }


def make_otlp_attributes(values: Json) -> list[Json]:
    """Return the integer and string `values` as OTLP attributes."""
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
    ]


def format_otlp_time(call: Call) -> str:
    """Return the timestamp of `call` in nanoseconds since the epoch."""
    return str(round(call.timestamp.timestamp() * 1000) * 10**6)


def make_otlp_span(call: Call, span_id: str, parent_span_id: str, attributes: Json) -> Json:
    """Return the span `span_id` of the trace of `call`, with `parent_span_id` and `attributes`."""
    return {
        "traceId": call.id,
        "spanId": span_id,
        "parentSpanId": parent_span_id,
        "startTimeUnixNano": format_otlp_time(call),
        "attributes": make_otlp_attributes(attributes),
    }


def _make_genai_span(call: Call, span_id: str, parent_span_id: str, operation: str) -> Json:
    """Return an OTLP span with the usage of `call`. Only a child span has the response id and the text."""
    strings = {"operation.name": operation, "provider.name": call.provider, "response.model": call.model}
    if parent_span_id:
        strings |= {"response.id": call.response_id, "output.messages": call.text}
    counts = {
        "input_tokens": call.token_counts.prompt,
        "output_tokens": call.token_counts.output,
        "cache_read.input_tokens": call.token_counts.read,
        "cache_creation.input_tokens": call.token_counts.written,
    }
    attributes: Json = {"tenant": call.tenant} | {f"gen_ai.{key}": text for key, text in strings.items()}
    attributes |= {f"gen_ai.usage.{key}": count for key, count in counts.items()}
    return make_otlp_span(call, span_id, parent_span_id, attributes)


def _iter_otlp_records(calls: Iterable[Call]) -> Iterator[Json]:
    """Yield OTLP records in which each call's span is the child of an agent span that repeats its token counts."""
    for batch in batched(calls, _CALLS_PER_OTLP_RECORD, strict=False):
        spans = []
        for call in batch:
            spans += [_make_genai_span(call, "01", "", "invoke_agent"), _make_genai_span(call, "02", "01", "chat")]
        yield {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [{"spans": spans}]}]}


def _iter_transcript_records(calls: Iterable[Call]) -> Iterator[Json]:
    """Yield a Claude Code tool result and two content blocks per call. The first has a placeholder output count."""
    for call in calls:
        timestamp = call.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")  # as ccusage requires
        session_fields = {"timestamp": timestamp, "sessionId": call.prefix_key, "isSidechain": False}
        session_fields |= {"cwd": f"/home/user/{call.tenant}", "version": "2.1.0"}
        tool_result = {"type": "tool_result", "content": call.text * _TOOL_RESULT_LENGTH_FACTOR}
        yield {"type": "user", **session_fields, "message": {"role": "user", "content": [tool_result]}}
        for output_tokens in (1, call.token_counts.output):
            message = call._replace(token_counts=call.token_counts._replace(output=output_tokens)).body
            yield {"type": "assistant", **session_fields, "requestId": f"req_{call.id}", "message": message}


def _make_flat_record(call: Call) -> Json:
    record = make_capture_record(call._replace(text=""))
    del record["response"]
    record |= {"timestamp": call.timestamp.isoformat(), "response_id": call.response_id, "model": call.model}
    return record | dict(zip(("input", "cache_read", "cache_write", "output"), call.token_counts, strict=True))


def encode_json_lines(records: Iterable[Json]) -> Iterator[bytes]:
    """Yield each of `records` as one line of JSON."""
    return (_encode_json(record) + b"\n" for record in records)


def _encode_json_array(records: Iterable[Json]) -> Iterator[bytes]:
    for index, record in enumerate(records):
        separator = b",\n" if index else b"[\n"
        yield separator + msgspec.json.format(_encode_json(record))
    yield b"\n]\n"


def encode_csv(records: Iterable[Json]) -> Iterator[bytes]:
    """Yield `records` as CSV with a header. A nested value is written as JSON."""
    for index, record in enumerate(records):
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        if index == 0:
            writer.writerow(record.keys())
        writer.writerow(
            _encode_json(value).decode() if isinstance(value, dict | list) else value for value in record.values()
        )
        yield buffer.getvalue().encode()


def _encode_parquet(records: Iterable[Json]) -> Iterator[bytes]:
    buffer = io.BytesIO()
    table = pl.concat(pl.DataFrame(list(batch)) for batch in batched(records, _PARQUET_BATCH_ROWS, strict=False))
    table.with_columns(pl.col("timestamp").str.to_datetime(time_zone="UTC")).write_parquet(buffer)
    yield buffer.getvalue()


class Writer(NamedTuple):
    """The encoder of a source format, and the prefix of the names of the models that the format can represent."""

    encode_calls: CallEncoder
    model_prefix: str = ""


def _make_json_lines_writer(make_record: Callable[[Call], Json], model_prefix: str = "") -> Writer:
    """Return the writer of a format that has one line per call, which `make_record` builds."""
    return Writer(lambda calls: encode_json_lines(map(make_record, calls)), model_prefix)


WRITERS = {
    "capture": _make_json_lines_writer(make_capture_record),
    "capture_streamed": _make_json_lines_writer(_make_streamed_record),
    "capture_server_sent": _make_json_lines_writer(_make_server_sent_record),
    "capture_json_string": _make_json_lines_writer(_make_json_string_record),
    "body": _make_json_lines_writer(lambda call: call.body),
    "body_array": Writer(lambda calls: _encode_json_array(call.body for call in calls)),
    "openai_batch": _make_json_lines_writer(_make_batch_result, "gpt-5"),
    "anthropic_batch": _make_json_lines_writer(_make_batch_result, "claude"),
    "gemini_batch": _make_json_lines_writer(_make_batch_result, "gemini"),
    "bedrock_log": _make_json_lines_writer(_make_bedrock_record, "claude-haiku"),
    "litellm": _make_json_lines_writer(make_litellm_record),
    "otlp": Writer(lambda calls: encode_json_lines(_iter_otlp_records(calls))),
    "claude_code": Writer(lambda calls: encode_json_lines(_iter_transcript_records(calls)), "claude"),
    "flat": _make_json_lines_writer(_make_flat_record),
    "flat_csv": Writer(lambda calls: encode_csv(map(_make_flat_record, calls))),
    "flat_parquet": Writer(lambda calls: _encode_parquet(map(_make_flat_record, calls))),
}


def write_file(path: Path, chunks: Iterable[bytes]) -> Path:
    """Write `chunks` to `path`, creating its directory if needed, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(chunks)
    return path
