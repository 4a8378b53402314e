"""Claude Code's transcripts. A project is a tenant, and a conversation is a session.

Each line is parsed on its own, so that a transcript can be read in parallel and from an offset. A reply is logged once
per content block, and again in forks and progress lines. Its copies share a response id.

A subagent's result repeats the usage of its last reply without an id, and can be the only record of that call or of
its final output count. It is a child span of the reply, so deduplication keeps it and gives it the reply's labels.
"""

import re
from functools import lru_cache
from pathlib import PurePosixPath

import msgspec
from msgspec import Raw, Struct

from cacheledger.responses.models import Body, try_decode_json
from cacheledger.responses.summary import ABSENT, RawTimestamp
from cacheledger.stages.extract.formats.agents.ids import derive_response_id, is_unique_id
from cacheledger.stages.extract.formats.base import NOT_A_CALL, Format, KnownRecordSkippedError, RawObject
from cacheledger.stages.extract.records import Call, Record, parse_call

_NOT_A_REPLY = KnownRecordSkippedError("not a model reply")
# These entries can have token counts that are not a call's, such as a session's totals.
_OTHER_TYPES = frozenset(("user", "system", "attachment", "progress", "cost-state", "api-request", "api-request-shape"))
_FIRST_PARTY_ID_PREFIX = "msg_01"
_PROVIDER_BY_ID_PREFIX = {"msg_bdrk_": "bedrock", "msg_vrtx_": "vertex"}
_MODEL_ID_PATTERN = re.compile(r"(?P<bedrock>arn:aws|(?:[a-z-]+\.)?anthropic\.)|(?P<vertex>claude-[\w-]+@)")
_SIDE_FILE_PATTERN = re.compile(
    r"""/tool-results/[^/]+\.(json|txt)$
    | /subagents/(.+/)?(journal\.jsonl|[^/]+\.meta\.json)$
    | /workflows/wf_[^/]+\.json$
    | /projects/([A-Za-z]-)?-[^/]*/(memory/|(?!.*\.jsonl))  # a project is named after its absolute path
    """,
    re.VERBOSE,
)
_find_usage_key = re.compile(b'"usage"').search


class _Entry(Struct, gc=False):
    type: str
    timestamp: RawTimestamp = None
    sessionId: str | None = None
    agentId: str | None = None
    isSidechain: bool | None = None
    requestId: str | None = None
    requestRef: str | None = None  # the client's own id of the request
    requestedModel: str | None = None
    costUSD: float | None = None
    message: Body | str | None = None  # decoded with the entry, so that its text is scanned once
    data: Raw = ABSENT
    toolUseResult: Raw = ABSENT


class _AgentProgress(Struct, gc=False):
    message: _Entry
    agentId: str | None = None


class _AgentResult(Struct, gc=False):
    usage: Raw  # of the subagent's last call
    totalTokens: float | str  # the result of another tool can have `usage`, but not this
    agentId: str | None = None
    resolvedModel: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: float | str | None = None
    cache_read_input_tokens: float | str | None = None
    cache_creation_input_tokens: float | str | None = None
    output_tokens: float | str | None = None


_decode_entry = msgspec.json.Decoder(_Entry).decode


def get_path_labels(path: str) -> dict[str, str]:
    """Return PROJECT as the tenant of the `path` PROJECT/SESSION.jsonl or PROJECT/SESSION/subagents/AGENT.jsonl."""
    directories = PurePosixPath(path).parts[:-1]
    if "subagents" in directories[2:]:
        return {"tenant": directories[directories.index("subagents", 2) - 2]}
    return {"tenant": directories[-1]}


@lru_cache(maxsize=1024)
def find_cloud_provider(model: str | None) -> str | None:
    """Return "bedrock" or "vertex" if `model` is a model id of that provider."""
    match = _MODEL_ID_PATTERN.match(model or "")
    return match.lastgroup if match else None


def _parse_entry(text: bytes) -> tuple[Call]:
    """Return the call in `text`, or a skipped record unless it has a model's reply or a subagent's result."""
    entry = _decode_entry(text)
    if entry.type == "assistant":
        return (_parse_reply(entry),)
    if entry.data and (progress := try_decode_json(entry.data, _AgentProgress)):
        reply = progress.message
        if reply.type == "assistant":
            reply.sessionId, reply.agentId, reply.isSidechain = entry.sessionId, progress.agentId, True
            reply.timestamp = reply.timestamp or entry.timestamp
            return (_parse_reply(reply),)
    record = Record(timestamp=entry.timestamp, session_id=entry.sessionId)
    has_usage = entry.toolUseResult and _find_usage_key(entry.toolUseResult)
    if has_usage and (result := try_decode_json(entry.toolUseResult, _AgentResult)) and result.totalTokens:
        record.parent_span_id = _build_reply_span_id(result.agentId or entry.sessionId, result.usage)
        record.span_id = f"{record.parent_span_id}.{entry.timestamp}"
        record.provider = find_cloud_provider(result.resolvedModel)
        record.response = Body(model=result.resolvedModel, usage=result.usage)
        return (parse_call(record),)
    return ((record, _NOT_A_REPLY if entry.sessionId and entry.type in _OTHER_TYPES else NOT_A_CALL),)


def _parse_reply(entry: _Entry) -> Call:
    """Return the call of the assistant message in `entry`."""
    model = entry.requestedModel and entry.requestedModel.removesuffix("[1m]")
    record = Record(request_id=entry.requestId, model=model, timestamp=entry.timestamp, session_id=entry.sessionId)
    message = record.response = entry.message if isinstance(entry.message, Body) else Body()
    if message.model == "<synthetic>":
        return record, _NOT_A_REPLY
    message_id = str(message.id)
    if not (message_id.startswith(_FIRST_PARTY_ID_PREFIX) and len(message_id) >= 16):
        record.provider = _PROVIDER_BY_ID_PREFIX.get(message_id[:9]) or find_cloud_provider(model or message.model)
        if not is_unique_id(message_id):
            request_key = entry.requestRef or entry.requestId or f"{entry.sessionId}:{_format_counts(message.usage)}"
            message.id = derive_response_id(message_id, request_key)
    if entry.isSidechain and message.stop_reason != "tool_use":
        record.span_id = _build_reply_span_id(entry.agentId or entry.sessionId, message.usage)
    message.billing_facts = None if entry.costUSD is None else {"logged_cost": entry.costUSD}
    return parse_call(record)


def _build_reply_span_id(agent_id: str | None, usage: Raw) -> str:
    """Return the span id of the reply with `usage` of the subagent `agent_id`."""
    return f"{agent_id}-{_format_counts(usage)}"


def _format_counts(usage: Raw) -> str:
    """Return the counts of `usage` that distinguish the calls of one conversation.

    These are the input counts, because an early copy's output count is a placeholder. A gateway can report no input.
    """
    counts = try_decode_json(usage, _Usage) or _Usage()
    input_counts = (counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens)
    return ".".join(str(count or 0) for count in input_counts) if any(input_counts) else str(counts.output_tokens or 0)


def _is_transcript_entry(fields: RawObject) -> bool:
    has_transcript_field = not {"sessionId", "leafUuid", "snapshot"}.isdisjoint(fields)
    return has_transcript_field and "type" in fields and "response" not in fields and "tokens" not in fields


CLAUDE_CODE = Format(
    "claude_code",
    _is_transcript_entry,
    _parse_entry,
    get_path_labels,
    is_side_file=lambda path: bool(_SIDE_FILE_PATTERN.search(path)),
    is_transcript=True,
)
