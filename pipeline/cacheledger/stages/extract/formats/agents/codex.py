"""Codex rollouts. The working directory's name is the tenant, and a thread with its subagents is a session.

Newer versions log each call as a `token_usage_record`. Every version logs `token_count` events, which have cumulative
totals and are repeated. The model and tier are in earlier records.
"""

import re
from pathlib import PureWindowsPath
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cacheledger.common.providers import PROVIDER_ALIASES
from cacheledger.responses.models import has_value, try_decode_json
from cacheledger.responses.summary import ABSENT, Summary
from cacheledger.stages.extract.formats.agents.codex_history import InheritedHistory, Position
from cacheledger.stages.extract.formats.agents.ids import derive_response_id, is_unique_id
from cacheledger.stages.extract.formats.base import (
    KNOWN_NON_CALL,
    NOT_A_CALL,
    Format,
    KnownRecordSkippedError,
    RawObject,
)
from cacheledger.stages.extract.formats.counts import Count, Counts, encode_counts
from cacheledger.stages.extract.records import Call, Record

_INHERITED = KnownRecordSkippedError("history copied from the parent thread")
_NO_NEW_USAGE = KnownRecordSkippedError("token count with no new usage")
_RECORD_TYPES = ("session_meta", "turn_context", "event_msg", "response_item", "compacted", "token_usage_record")
# Any other provider id is the user's name for an endpoint, which does not say who bills the call.
_PROVIDERS = {*PROVIDER_ALIASES, *PROVIDER_ALIASES.values(), "deepseek", "groq", "lmstudio", "ollama", "openrouter"}
_SIDE_FILE_PATTERN = re.compile(r"/\.?codex/(history|session_index)\.jsonl$|/\.codex/[^/]+\.json$")


class _Entry(Position, gc=False):
    type: str | None = None
    payload: Raw = Raw(b"{}")


class _Usage(Struct, gc=False):
    input_tokens: Count = None
    cached_input_tokens: Count = None
    output_tokens: Count = None
    cache_write_input_tokens: Count = None
    reasoning_output_tokens: Count = None
    total_tokens: Count = None

    @property
    def key(self) -> tuple[Count, Count]:
        """The counts that every version logs, and that change with each call."""
        return self.input_tokens, self.output_tokens

    def __sub__(self, other: _Usage) -> _Usage:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return _Usage(*(count and count - (other_count or 0) for count, other_count in pairs))


class _TokenInfo(Struct, gc=False):
    total_token_usage: _Usage | None = None
    last_token_usage: _Usage | None = None


class _Settings(Struct, gc=False):
    model: str | None = None
    model_provider_id: str | None = None
    service_tier: str | None = None


class _Payload(_Settings, gc=False):
    """The fields of every type of payload. A field whose type differs between them is not decoded."""

    type: str | None = None
    role: str | None = None
    status: Raw = ABSENT
    action: Raw = ABSENT
    turn_id: str | None = None
    thread_id: str | None = None
    thread_settings: _Settings | None = None
    info: _TokenInfo | None = None
    response_id: str | None = None
    usage: _Usage | None = None


class _SessionMeta(Struct, gc=False):
    id: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    model_provider: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    source: Any = None  # an object for a subagent
    subagent_history_start_ordinal: int | None = None
    history_base: Raw = ABSENT  # set if the fork refers to its parent's history instead of copying it


_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_payload = msgspec.json.Decoder(_Payload).decode
_decode_session_meta = msgspec.json.Decoder(_SessionMeta).decode


class _RolloutParser:
    """Parses the records of one rollout, in order."""

    def __init__(self) -> None:
        self._thread = _SessionMeta()
        self._tenant: str | None = None
        self._settings = _Settings()
        self._history: InheritedHistory | None = None  # None once the thread's own records have started
        self._total = _Usage()
        self._last_call = ("", self._total.key)  # the type of its record, and the key of its usage
        self._turn_has_usage_record = self._has_model_output = False
        self._search_count = 0

    def parse_entry(self, text: bytes) -> tuple[Call]:
        """Return the call in the record `text`, or a skipped record."""
        entry = _decode_entry(text)
        if entry.type not in _RECORD_TYPES:
            return ((Record(timestamp=entry.timestamp), NOT_A_CALL),)
        if entry.type == "session_meta":
            self._start_thread(entry)
        else:
            payload = _decode_payload(entry.payload)
            kind = payload.type or entry.type
            if self._history:
                self._history.advance_position(
                    entry, payload.turn_id if kind in ("task_started", "turn_context") else None
                )
                if not self._history.is_inherited:
                    self._history, self._search_count = None, 0
            if kind == "token_usage_record":
                return (self._parse_usage_record(entry, payload),)
            if kind == "token_count":
                return (self._parse_token_count(entry, payload.info or _TokenInfo()),)
            self._update_context(entry, payload)
        # In a rollout without a known event of usage, another event can have replaced it.
        is_known = entry.type != "event_msg" or any(self._total.key)
        return ((Record(timestamp=entry.timestamp), KNOWN_NON_CALL if is_known else NOT_A_CALL),)

    def _start_thread(self, entry: _Entry) -> None:
        """Read the `session_meta` in `entry`. The first identifies the thread, and another id is its parent's."""
        meta = _decode_session_meta(entry.payload)
        if self._thread.id is None:
            self._thread = meta
            self._tenant = PureWindowsPath(meta.cwd or "").name or None  # this class accepts both separators
            self._settings.model_provider_id = meta.model_provider
            has_parent = bool(meta.forked_from_id or meta.parent_thread_id) or isinstance(meta.source, dict)
            starts_copy = has_parent or meta.subagent_history_start_ordinal is not None
        else:
            starts_copy = meta.id != self._thread.id and not self._history and not any(self._total.key)
        if starts_copy:
            self._history = InheritedHistory(self._thread.id, entry, self._thread.subagent_history_start_ordinal)
        elif self._history:
            self._history.advance_position(entry, None)

    def _update_context(self, entry: _Entry, payload: _Payload) -> None:
        """Store what `entry`, which has `payload` and no usage, says about later calls."""
        settings = self._settings
        if entry.type == "response_item":
            self._has_model_output |= payload.role not in ("user", "developer")
            self._search_count += payload.type == "web_search_call" and _is_billed_search(payload)
        elif entry.type == "turn_context":
            settings.model = payload.model or settings.model
            settings.service_tier = payload.service_tier or settings.service_tier
        elif payload.type == "task_started":
            self._turn_has_usage_record = False
        elif applied := payload.thread_settings:
            settings.model = applied.model or settings.model
            settings.model_provider_id = applied.model_provider_id or settings.model_provider_id
            settings.service_tier = applied.service_tier

    def _parse_usage_record(self, entry: _Entry, payload: _Payload) -> Call:
        if self._history and payload.thread_id != self._thread.id:
            return Record(timestamp=entry.timestamp), _INHERITED
        usage = payload.usage or _Usage()
        self._turn_has_usage_record = True
        if self._last_call == ("event_msg", usage.key):
            self._last_call = ("", usage.key)
            return Record(timestamp=entry.timestamp), _NO_NEW_USAGE
        return self._create_call(entry, usage, payload.response_id, payload.model)

    def _parse_token_count(self, entry: _Entry, info: _TokenInfo) -> Call:
        previous_total = self._total
        total = self._total = info.total_token_usage or previous_total
        if self._history:
            return Record(timestamp=entry.timestamp), _INHERITED
        is_restarted = (total.input_tokens or 0) < (previous_total.input_tokens or 0)
        usage = info.last_token_usage or (total if is_restarted else total - previous_total)
        is_repeated = info.total_token_usage is not None and total.key == previous_total.key
        is_recorded = self._turn_has_usage_record or self._last_call == ("token_usage_record", usage.key)
        is_parent_total = (
            has_value(self._thread.history_base) and not self._has_model_output and not any(previous_total.key)
        )
        # An event with no input and no output has an estimate of the context's size.
        if is_repeated or is_recorded or is_parent_total or not any(usage.key):
            return Record(timestamp=entry.timestamp), _NO_NEW_USAGE
        return self._create_call(entry, usage)

    def _create_call(self, entry: _Entry, usage: _Usage, call_id: str | None = None, model: str | None = None) -> Call:
        """Return the call with `usage` in `entry`. `call_id` and `model` are its response's, if they are logged."""
        thread, settings = self._thread, self._settings
        provider = (settings.model_provider_id or "").lower()
        record = Record(
            timestamp=entry.timestamp,
            provider=provider if provider in _PROVIDERS else None,
            tenant=self._tenant,
            model=settings.model,
            service_tier="priority" if settings.service_tier == "fast" else settings.service_tier,
            session_id=thread.session_id or thread.parent_thread_id or thread.id,
        )
        counts = Counts(
            input=usage.input_tokens,
            cache_read=usage.cached_input_tokens,
            cache_write=usage.cache_write_input_tokens,
            output=usage.output_tokens,
            reasoning=usage.reasoning_output_tokens,
            total=usage.total_tokens,
            web_searches=self._search_count or None,
        )
        self._last_call, self._search_count = (entry.type or "", usage.key), 0
        if not (call_id and is_unique_id(call_id)):
            call_id = derive_response_id(thread.id, entry.timestamp, *usage.key, self._total.input_tokens)
        return record, Summary(call_id, model, encode_counts(counts))


def _is_billed_search(item: _Payload) -> bool:
    """Return whether the `web_search_call` `item` is a search that did not fail. Opening a page is free."""
    action = try_decode_json(item.action, dict[str, Any]) or {}
    return action.get("type", "search") == "search" and item.status != Raw(b'"failed"')


def _is_rollout_entry(fields: RawObject) -> bool:
    if "payload" in fields:
        return try_decode_json(fields.get("type", ABSENT), str) in _RECORD_TYPES
    # Rollouts from before September 2025 have no envelope and no usage.
    return fields.keys() == {"record_type"} or fields.keys() - {"git"} == {"id", "timestamp", "instructions"}


CODEX = Format(
    "codex",
    _is_rollout_entry,
    lambda text: _RolloutParser().parse_entry(text),
    create_file_parser=lambda: _RolloutParser().parse_entry,
    is_side_file=lambda path: bool(_SIDE_FILE_PATTERN.search(path)),
    is_transcript=True,
    derives_tenant=True,
)
