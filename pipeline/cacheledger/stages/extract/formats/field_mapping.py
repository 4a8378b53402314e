"""The `fields` setting of a source, which maps fields of the capture record to paths in the user's own records."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from cacheledger.responses.models import has_value, try_decode_json
from cacheledger.responses.summary import ABSENT
from cacheledger.settings.sources import TAG_FIELD_PREFIX
from cacheledger.stages.extract.formats.base import Format, RawObject, RecordParser
from cacheledger.stages.extract.formats.embedded_json import decode_nested_value
from cacheledger.stages.extract.records import Call, Record

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_record = msgspec.json.Decoder(Record).decode


def apply_field_mapping(format: Format, parse_record: RecordParser, field_paths: dict[str, str]) -> RecordParser:
    """Return a parser like `parse_record`, a parser of `format`, that reads each of `field_paths` from its path."""
    if not field_paths:
        return parse_record
    if format.create_mapped_parser:
        return format.create_mapped_parser(field_paths)
    return create_mapped_parser(parse_record, field_paths, has_capture_fields=format.name in ("capture", "flat"))


def remap_fields(envelope: RawObject, field_paths: dict[str, str]) -> dict[str, Raw]:
    """Return `envelope` with each field of `field_paths` set from its path, or removed if the path has no value."""
    unmapped_fields = {name: value for name, value in envelope.items() if name not in field_paths}
    return unmapped_fields | _get_mapped_values(envelope, field_paths)


def split_tag_fields(field_paths: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the entries of `field_paths` that are not tags, and the path of each single tag by its name."""
    tag_paths = {
        name.removeprefix(TAG_FIELD_PREFIX): path
        for name, path in field_paths.items()
        if name.startswith(TAG_FIELD_PREFIX)
    }
    return {name: path for name, path in field_paths.items() if name.partition(".")[0] != "tags"}, tag_paths


def create_mapped_parser(
    parse_record: RecordParser, field_paths: dict[str, str], *, has_capture_fields: bool = False
) -> RecordParser:
    """Return a parser like `parse_record` that reads the labels and tags in `field_paths` from their paths.

    If `has_capture_fields`, a record has the fields of the capture record at its top level, so any can be mapped.
    """
    label_paths, tag_paths = split_tag_fields(field_paths)

    def parse_mapped_record(text: bytes) -> Sequence[Call]:
        envelope = _decode_object(text)
        if has_capture_fields:
            calls = parse_record(msgspec.json.encode(remap_fields(envelope, label_paths)))
        else:
            calls = parse_record(text)
            _override_labels(calls, _get_mapped_values(envelope, label_paths))
        if tags := _read_tags(envelope, field_paths.get("tags"), tag_paths):
            for record, _ in calls:
                record.tags = (record.tags or {}) | tags
        return calls

    return parse_mapped_record


def _override_labels(calls: Sequence[Call], values: dict[str, Raw]) -> None:
    """Set the fields in `values` on the record of each of `calls`."""
    overrides = _decode_record(msgspec.json.encode(values))
    for record, _ in calls:
        for name in values.keys() & Record.__struct_fields__:
            setattr(record, name, getattr(overrides, name))


def _read_tags(envelope: RawObject, object_path: str | None, tag_paths: dict[str, str]) -> dict[str, Any]:
    """Return the entries of the object at `object_path` in `envelope`, and the value at each of `tag_paths`."""
    tag_object = _resolve_path(envelope, object_path) if object_path else None
    tags = try_decode_json(tag_object or ABSENT, dict[str, Any]) or {}
    return tags | {name: msgspec.json.decode(value) for name, value in _get_mapped_values(envelope, tag_paths).items()}


def _get_mapped_values(envelope: RawObject, field_paths: dict[str, str]) -> dict[str, Raw]:
    """Return the value in `envelope` of each field of `field_paths` that is present and not null."""
    return {
        name: value
        for name, path in field_paths.items()
        if (value := _resolve_path(envelope, path)) and has_value(value)
    }


def _resolve_path(parent: RawObject, path: str) -> Raw | None:
    """Return the value at the dotted `path` in `parent`.

    A key can contain dots, a number indexes an array, and a path continues into a string that holds JSON.
    """
    if path in parent:
        return parent[path]
    for index, character in enumerate(path):
        if character != "." or path[:index] not in parent:
            continue
        child: Any = decode_nested_value(parent[path[:index]], dict[str, Raw] | list[Raw])  # type: ignore[arg-type]
        if isinstance(child, list):
            child = {str(element_index): element for element_index, element in enumerate(child)}
        if value := _resolve_path(child or {}, path[index + 1 :]):
            return value
    return None
