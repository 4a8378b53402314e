"""The events of OpenAI Realtime sessions, one per record. Only a session's own events name its models."""

import msgspec
from msgspec import Raw

from cacheledger.common.labels import Label
from cacheledger.responses.models import Body, has_value, try_decode_json
from cacheledger.responses.sessions import (
    EVENT_TYPE_PATTERN,
    RESPONSE_DONE,
    TRANSCRIPTION_DONE,
    UNKNOWN_TRANSCRIPTION_MODEL,
    Session,
)
from cacheledger.responses.summary import ABSENT
from cacheledger.stages.extract.formats.base import KNOWN_NON_CALL, NOT_A_CALL, Format, RawObject, RecordParser
from cacheledger.stages.extract.records import Call, Record, parse_call


class _Event(Record, gc=False):
    """An event, with any labels of the capture record that the application added to it."""

    type: Raw = ABSENT
    event_id: Label = None
    session: Raw = ABSENT
    usage: Raw = ABSENT


_decode_event = msgspec.json.Decoder(_Event).decode
_RECORD_FIELD_COUNT = len(Record.__struct_fields__)


def _create_file_parser() -> RecordParser:
    """Return a parser that gives each call the id and the model of the latest session."""
    session = Session()

    def parse_event(text: bytes) -> tuple[Call]:
        nonlocal session
        event = _decode_event(text)
        record = Record(*msgspec.structs.astuple(event)[:_RECORD_FIELD_COUNT])
        # A client's `session.update` has no id and only the changed fields. The server then sends the whole session.
        if (new_session := try_decode_json(event.session, Session)) and new_session.id:
            session = new_session
        record.session_id = record.session_id or session.id
        if event.type == RESPONSE_DONE:
            record.model = record.model or session.model
        elif event.type == TRANSCRIPTION_DONE and has_value(event.usage):
            model = session.get_transcription_model() or UNKNOWN_TRANSCRIPTION_MODEL
            record.model, record.response = model, Body(event.event_id, usage=event.usage)
        else:
            is_delta = bytes(event.type).endswith(b'.delta"')  # most events are
            return ((record, KNOWN_NON_CALL if is_delta else NOT_A_CALL),)
        return (parse_call(record),)

    return parse_event


def _is_event(fields: RawObject) -> bool:
    """Return whether `fields` are an event's. The Responses API has events of the same types, without `event_id`."""
    event_type = bytes(fields.get("type", ABSENT))
    return bool(EVENT_TYPE_PATTERN.match(event_type)) or ("event_id" in fields and event_type.startswith(b'"response.'))


REALTIME = Format(
    "openai_realtime",
    _is_event,
    lambda text: _create_file_parser()(text),
    create_file_parser=_create_file_parser,
    is_transcript=True,
)
