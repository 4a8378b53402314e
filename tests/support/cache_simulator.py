"""A simulated provider prompt cache, and generators of requests for it.

It shares no code with the pipeline. Unlike the pipeline it sees prompt content, so it knows each miss's true cause.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from support.builders import make_message, make_record

DAY_SECONDS = 86_400
TTL_SECONDS = {"5m": 300, "1h": 3600}

_START_TIME = datetime(2026, 12, 7, tzinfo=UTC)
_SONNET, _OPUS = "claude-sonnet-4-6", "claude-opus-4-7"
# From Anthropic's price list. A write price is keyed by its TTL.
_USD_PER_MILLION_TOKENS = {
    _SONNET: {"input": "3", "read": "0.30", "5m": "3.75", "1h": "6"},
    _OPUS: {"input": "5", "read": "0.50", "5m": "6.25", "1h": "10"},
}
_MIN_CACHEABLE_TOKENS = {_SONNET: 1024, _OPUS: 2048}
_FIRST_TOKEN_SECONDS = 3


class Request(NamedTuple):
    time_seconds: float  # since midnight UTC on 2026-12-07
    route: str
    blocks: tuple[tuple[str, int], ...]  # the content and token count of each cacheable block, in prompt order
    labels: dict
    model: str = _SONNET
    suffix_tokens: int = 50  # after the cacheable blocks


class _CacheEntry(NamedTuple):
    readable_at: float
    expires_at: float


@dataclass
class CacheSimulator:
    """Serves requests with the TTL named `ttl`, or without caching if it is None, and logs each call."""

    ttl: str | None = "5m"
    cost_usd: Decimal = Decimal(0)
    records: list = field(default_factory=list)
    missed_tokens: Counter = field(default_factory=Counter)  # by route and true cause
    _entries: dict = field(default_factory=dict)  # by model and blocks
    _previous_requests: dict = field(default_factory=dict)  # by session, else prefix key, else route

    def serve_requests(self, requests):
        """Serve `requests` in time order, and return the simulator."""
        for request in sorted(requests, key=lambda request: request.time_seconds):
            self._serve_request(request)
        return self

    def _serve_request(self, request):
        prefix_tokens = _count_tokens(request.blocks)
        read_tokens = write_tokens = 0
        if self.ttl and prefix_tokens >= _MIN_CACHEABLE_TOKENS[request.model]:
            read_tokens = self._access_cache(request)
            write_tokens = prefix_tokens - read_tokens
        elif self.ttl:
            self.missed_tokens[request.route, "below_minimum"] += prefix_tokens
        uncached_tokens = request.suffix_tokens + prefix_tokens - read_tokens - write_tokens

        write_ttl, prices = self.ttl or "5m", _USD_PER_MILLION_TOKENS[request.model]
        for rate_name, token_count in (("input", uncached_tokens), ("read", read_tokens), (write_ttl, write_tokens)):
            self.cost_usd += Decimal(prices[rate_name]) * token_count / 10**6
        writes_by_ttl = {f"ephemeral_{write_ttl}_input_tokens": write_tokens}
        body = make_message(
            uncached_tokens, read_tokens, write_tokens, model=request.model, cache_creation=writes_by_ttl
        )
        timestamp = (_START_TIME + timedelta(seconds=request.time_seconds)).isoformat()
        self.records.append(make_record(body, timestamp=timestamp, route=request.route, **request.labels))

    def _access_cache(self, request):
        """Return the token count of the longest readable prefix of `request`, and write or refresh all its prefixes."""
        now, model = request.time_seconds, request.model
        prefixes = [request.blocks[:length] for length in range(1, len(request.blocks) + 1)]
        states = {prefix: self._get_entry_state((model, prefix), now) for prefix in prefixes}
        read_tokens = max((_count_tokens(prefix) for prefix in prefixes if states[prefix] == "readable"), default=0)
        self._record_miss(request, states, read_tokens)
        for prefix, state in states.items():
            is_new = state in ("absent", "ttl_expired")
            readable_at = now + _FIRST_TOKEN_SECONDS if is_new else self._entries[model, prefix].readable_at
            self._entries[model, prefix] = _CacheEntry(readable_at, now + TTL_SECONDS[self.ttl])
        return read_tokens

    def _get_entry_state(self, key, now):
        """Return "absent", "readable", or the miss cause that makes the entry for `key` unreadable at `now`."""
        entry = self._entries.get(key)
        if entry is None:
            return "absent"
        if now > entry.expires_at:
            return "ttl_expired"
        return "concurrent_write" if now < entry.readable_at else "readable"

    def _record_miss(self, request, states, read_tokens):
        """Count the tokens that `request` missed under their true cause, given the `states` of its prefixes."""
        stream_name = request.labels.get("session_id") or request.labels.get("prefix_key") or request.route
        previous_request = self._previous_requests.get(stream_name)
        self._previous_requests[stream_name] = request
        longest_stored_prefix = max((prefix for prefix in states if states[prefix] != "absent"), key=len, default=())
        stored_tokens, prefix_tokens = _count_tokens(longest_stored_prefix), _count_tokens(request.blocks)
        if previous_request and previous_request.model != request.model:
            cause, token_count = "model_switched", prefix_tokens
        elif stored_tokens > read_tokens:
            cause, token_count = states[longest_stored_prefix], stored_tokens - read_tokens
        elif previous_request and not read_tokens:
            cause, token_count = "prefix_changed", prefix_tokens
        else:
            cause, token_count = "cold_start", 0 if read_tokens else prefix_tokens
        self.missed_tokens[request.route, cause] += token_count


def _count_tokens(blocks):
    return sum(token_count for _, token_count in blocks)


def add_keep_alive_requests(requests, interval_seconds, duration_seconds):
    """Return `requests` with each one's cacheable blocks resent every `interval_seconds`.

    Resending stops after `duration_seconds`, or at the next request with the same labels.
    """
    all_requests, next_times = [], {}
    for request in sorted(requests, key=lambda request: request.time_seconds, reverse=True):
        labels = tuple(request.labels.items())
        all_requests.append(request)
        for delay_seconds in range(interval_seconds, duration_seconds + 1, interval_seconds):
            time_seconds = request.time_seconds + delay_seconds
            if time_seconds < next_times.get(labels, math.inf):
                all_requests.append(request._replace(time_seconds=time_seconds, suffix_tokens=0))
        next_times[labels] = request.time_seconds
    return all_requests


def generate_arrival_times(random_generator, mean_gap_seconds, day_count=2, min_gap_seconds=12):
    """Yield times over `day_count` days, `min_gap_seconds` plus an exponential delay of `mean_gap_seconds` apart."""
    time_seconds = 0
    while True:
        time_seconds = time_seconds + min_gap_seconds + random_generator.expovariate(1 / mean_gap_seconds)
        if time_seconds >= day_count * DAY_SECONDS:
            return
        yield round(time_seconds, 3)


def generate_conversation(
    random_generator,
    time_seconds,
    route,
    session_id,
    pause_probability=0.1,
    system_blocks=(),
    switch_turn=None,
    **labels,
):
    """Yield the turns of one conversation, each of which extends the previous prompt.

    Args:
        random_generator: Chooses the number of turns, their sizes and their gaps.
        time_seconds: The time of the first turn.
        route: The route of every turn.
        session_id: The session label, and the content of the first block after `system_blocks`.
        pause_probability: The probability that a gap exceeds the 5m TTL.
        system_blocks: Blocks that start every prompt.
        switch_turn: The index of the first turn that uses Opus instead of Sonnet.
        **labels: Further labels of every turn.
    """
    blocks = (*system_blocks, (session_id, 6000))
    for turn in range(random_generator.randint(6, 14)):
        model = _OPUS if switch_turn and turn >= switch_turn else _SONNET
        yield Request(time_seconds, route, blocks, {"session_id": session_id, **labels}, model)
        blocks += ((f"{session_id} {turn}", random_generator.randint(100, 400)),)
        is_pause = random_generator.random() < pause_probability
        time_seconds += random_generator.randint(320, 780) if is_pause else random_generator.randint(15, 90)
