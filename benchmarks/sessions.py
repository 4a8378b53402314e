"""Synthetic calls that belong to sessions: an application's labelled traffic, and a coding agent's conversations."""

import random
import uuid
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice

from cacheledger.cli.demo.bodies import Json, TokenCounts
from logs import START_TIMESTAMP, Call, generate_calls

_TENANT_COUNT = 5000
_USERS_PER_TENANT = 50
_CONCURRENT_SESSIONS_PER_MODEL = 400
_MEAN_CALLS_PER_SESSION = 8

_PROJECT_COUNT = 20
_AGENT_DAY_COUNT = 30
_AGENT_MODELS = ("claude-sonnet-5-5", "claude-haiku-4-5")
_AGENT_REPLY_WORD_COUNT = 85
_MAX_CALLS_PER_AGENT_SESSION = 125
_MEAN_SECONDS_BETWEEN_CALLS = 70
_CACHE_TTL_SECONDS = 300
_SYSTEM_PROMPT_TOKENS = 14_000


def generate_labelled_calls(call_count: int) -> Iterator[Call]:
    """Yield `call_count` calls of one day with every label that the manual recommends.

    The calls belong to short, interleaved sessions. A session has one model and one set of labels.
    """
    random_generator = random.Random(2)
    first_calls: dict[tuple[str, int], Call] = {}  # of the active sessions, by model and index
    for call in generate_calls(call_count):
        key = call.model, random_generator.randrange(_CONCURRENT_SESSIONS_PER_MODEL)
        if key not in first_calls or random_generator.random() < 1 / _MEAN_CALLS_PER_SESSION:
            first_calls[key] = _start_labelled_session(call, random_generator)
        yield first_calls[key]._replace(
            id=call.id, timestamp=call.timestamp, token_counts=call.token_counts, text=call.text
        )


def _start_labelled_session(call: Call, random_generator: random.Random) -> Call:
    """Return `call` with the labels of a new session. Tenants have a log-uniform distribution."""
    tenant = f"tenant-{int(_TENANT_COUNT ** random_generator.random())}"
    tags = {
        "user": f"{tenant}/{random_generator.randrange(_USERS_PER_TENANT)}",
        "environment": random_generator.choice(("production", "preview")),
    }
    labels: Json = {
        "session_id": _generate_session_id(random_generator),
        "prompt_version": f"2026-0{random_generator.randint(1, 3)}",
        "tags": tags,
    }
    return call._replace(tenant=tenant, prefix_key=tenant + call.route, extra_labels=labels)


def generate_agent_sessions(call_count: int) -> Iterator[list[Call]]:
    """Yield the sessions of a month of Claude Code, with `call_count` calls in total.

    The `tenant` of a call is its project, and its `prefix_key` is its session id.
    """
    random_generator = random.Random(3)
    calls = generate_calls(call_count, mean_word_count=_AGENT_REPLY_WORD_COUNT)
    while session_calls := list(islice(calls, random_generator.randint(1, _MAX_CALLS_PER_AGENT_SESSION))):
        yield list(_convert_to_conversation(session_calls, random_generator))


def _convert_to_conversation(calls: Iterable[Call], random_generator: random.Random) -> Iterator[Call]:
    """Yield `calls` as the turns of one conversation, whose context grows and is rewritten after the cache expires."""
    model, session_id = random_generator.choice(_AGENT_MODELS), _generate_session_id(random_generator)
    project = f"-home-user-project-{random_generator.randrange(_PROJECT_COUNT)}"
    timestamp = START_TIMESTAMP + timedelta(seconds=random_generator.randrange(_AGENT_DAY_COUNT * 86_400))
    context_tokens, cached_tokens = _SYSTEM_PROMPT_TOKENS, 0
    for call in calls:
        idle_seconds = round(random_generator.expovariate(1 / _MEAN_SECONDS_BETWEEN_CALLS), 3)
        timestamp += timedelta(seconds=idle_seconds)
        read_tokens = cached_tokens if idle_seconds < _CACHE_TTL_SECONDS else 0
        uncached_tokens, output_tokens = random_generator.randint(1, 12), call.token_counts.output
        counts = TokenCounts(uncached_tokens, read_tokens, context_tokens - read_tokens, output_tokens)
        yield Call(call.id, timestamp, "anthropic", model, project, call.route, session_id, counts, call.text)
        cached_tokens = context_tokens
        context_tokens += output_tokens + random_generator.randint(50, 800)


def _generate_session_id(random_generator: random.Random) -> str:
    return str(uuid.UUID(int=random_generator.getrandbits(128), version=4))
