"""Gemini CLI's sessions: a header and a line per message or update, or in older versions one object with `messages`.

A message is logged again when it is updated, when the history is replaced and when its session is resumed. Its copies
share an id. A rewound call was still made, so `$rewindTo` is ignored.
"""

import re
from pathlib import PurePosixPath

import msgspec
from msgspec import Raw, Struct, field

from cacheledger.responses.summary import ABSENT, RawTimestamp, Summary
from cacheledger.stages.extract.formats.agents.ids import derive_response_id, is_unique_id
from cacheledger.stages.extract.formats.base import KNOWN_NON_CALL, NOT_A_CALL, Format, RawObject, RecordParser
from cacheledger.stages.extract.formats.counts import Count
from cacheledger.stages.extract.records import Call, Record

_USER_TYPE = Raw(b'"user"')
# Older versions name a project's directory by a SHA-256 digest.
_SIDE_FILE_PATTERN = re.compile(
    r"(gemini/tmp/[^/]+|/tmp/[0-9a-f]{64})/(?!chats/|otel/)"
    r"|/tmp/[^/]+/(checkpoint-[^/]+\.json$|checkpoints/|tool-outputs/)"
)


class _Tokens(Struct, gc=False):
    input: Count = None
    cached: Count = None
    output: Count = None
    thoughts: Count = None
    tool: Count = None
    total: Count = None


class _Entry(Struct, gc=False):
    """A message, a session or its header, or an update of the session's fields."""

    id: str | None = None
    type: Raw = ABSENT
    timestamp: RawTimestamp = None
    model: str | None = None
    tokens: _Tokens | None = None
    sessionId: str | None = None
    messages: list[_Entry] | None = None
    update: _Entry | None = field(default=None, name="$set")


_decode_entry = msgspec.json.Decoder(_Entry).decode


def _create_file_parser() -> RecordParser:
    """Return a parser that gives each call the session id of the latest header."""
    session_id = None

    def parse_entry(text: bytes) -> list[Call]:
        nonlocal session_id
        entry = _decode_entry(text)
        entry = entry.update or entry
        session_id = entry.sessionId or session_id
        messages = entry.messages or (entry,)
        calls = [_create_call(message, message.tokens, session_id) for message in messages if message.tokens]
        is_user_message = entry.id and entry.type == _USER_TYPE  # it can hold a tool's output
        return calls or [(Record(timestamp=entry.timestamp), KNOWN_NON_CALL if is_user_message else NOT_A_CALL)]

    return parse_entry


def _create_call(message: _Entry, tokens: _Tokens, session_id: str | None) -> Call:
    """Return the call of `message`. Its `tokens` are the fields of Gemini's `usageMetadata` under other names."""
    usage = {
        "promptTokenCount": tokens.input,
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.output,
        "thoughtsTokenCount": tokens.thoughts,
        "toolUsePromptTokenCount": tokens.tool,
        "totalTokenCount": tokens.total,
    }
    call_id = message.id
    if not (call_id and is_unique_id(call_id)):
        call_id = derive_response_id(session_id, call_id or message.timestamp)
    record = Record(timestamp=message.timestamp, session_id=session_id)
    return record, Summary(call_id, message.model, Raw(msgspec.json.encode(usage)))


def _get_path_labels(path: str) -> dict[str, str]:
    """Return PROJECT as the tenant of a `path` under PROJECT/chats."""
    project_path, separator, _ = path.rpartition("/chats/")
    return {"tenant": PurePosixPath(project_path).name} if separator else {}


def _is_session_entry(fields: RawObject) -> bool:
    is_session = "sessionId" in fields and not {"projectHash", "startTime"}.isdisjoint(fields) and "type" not in fields
    is_reply = fields.get("type") == Raw(b'"gemini"') and "id" in fields
    return is_session or is_reply or fields.keys() == {"$set"}


GEMINI_CLI = Format(
    "gemini_cli",
    _is_session_entry,
    lambda text: _create_file_parser()(text),
    _get_path_labels,
    create_file_parser=_create_file_parser,
    is_side_file=lambda path: bool(_SIDE_FILE_PATTERN.search(path)),
    is_transcript=True,
)
