"""The request of a span that was recorded with its content."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from cacheledger.responses.summary import ABSENT
from cacheledger.stages.extract.formats.otlp.usage import MAX_CACHED_LAYOUTS, Attributes
from cacheledger.stages.extract.nesting import is_too_deep

# Each of these holds the JSON of a request's field.
_FIELD_BY_ATTRIBUTE = {
    "gen_ai.tool.definitions": "tools",
    "gen_ai.system_instructions": "system",
    "gen_ai.input.messages": "messages",
    "ai.prompt.messages": "messages",
}
# Each of these is followed by the index of an element of a request's field, and by the element's own attribute.
_FIELD_BY_PREFIX = {
    "llm.tools.": "tools",
    "llm.request.functions.": "tools",
    "llm.input_messages.": "messages",
    "gen_ai.prompt.": "messages",
}
_PREFIXES = tuple(_FIELD_BY_PREFIX)
_MESSAGE_ATTRIBUTES = frozenset(
    ("gen_ai.input.messages", "ai.prompt.messages", "llm.input_messages.0.message.role", "gen_ai.prompt.0.role")
)
# Each of these can hold the JSON of a whole request.
_REQUEST_ATTRIBUTES = ("gcp.vertex.agent.llm_request", "request_data", "gen_ai.prompt", "input.value")
_CONTENT_ATTRIBUTES = (*_MESSAGE_ATTRIBUTES, *_REQUEST_ATTRIBUTES)
_REDACTED_VALUE = b'"__REDACTED__"'  # OpenInference


def build_span_request(attributes: Attributes) -> Raw:
    """Return the request in a span's `attributes` as JSON, which can be malformed, or `ABSENT` if they have none."""
    if attributes.keys().isdisjoint(_CONTENT_ATTRIBUTES):
        return ABSENT
    if attributes.keys().isdisjoint(_MESSAGE_ATTRIBUTES):
        request_json = str(next(filter(None, map(attributes.get, _REQUEST_ATTRIBUTES)), "")).encode()
    else:
        fields = {name: _embed_json(attributes[key]) for key, name in _FIELD_BY_ATTRIBUTE.items() if key in attributes}
        request_json = msgspec.json.encode(fields if "messages" in fields else fields | _collect_elements(attributes))
    is_usable = request_json.startswith(b"{") and _REDACTED_VALUE not in request_json and not is_too_deep(request_json)
    return Raw(request_json) if is_usable else ABSENT


def _embed_json(value: Any) -> Any:
    """Return `value` as a `Raw` if it is a string that holds a JSON array, and otherwise unchanged."""
    return Raw(value.encode()) if isinstance(value, str) and value.startswith(("[{", '["', "[]", "[\n")) else value


def _collect_elements(attributes: Attributes) -> dict[str, list[dict[str, Any] | Raw]]:
    """Return the tools and messages that are flattened into `attributes`, each as an object of its attributes."""
    return {
        field: [_unwrap_tool({name: attributes[key] for name, key in keys.items()}) for keys in elements]
        for field, elements in _find_element_keys(tuple(attributes)).items()
    }


@lru_cache(maxsize=MAX_CACHED_LAYOUTS)
def _find_element_keys(keys: tuple[str, ...]) -> dict[str, list[dict[str, str]]]:
    """Return the elements of each field that is flattened into `keys`. An element has the key of each of its names."""
    elements_by_field: dict[str, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for key in sorted(key for key in keys if key.startswith(_PREFIXES)):
        prefix = next(filter(key.startswith, _PREFIXES))
        index, _, name = key.removeprefix(prefix).partition(".")
        if index.isdecimal():
            elements_by_field[_FIELD_BY_PREFIX[prefix]][int(index)][name.removeprefix("message.")] = key
    return {field: [elements[index] for index in sorted(elements)] for field, elements in elements_by_field.items()}


def _unwrap_tool(element: dict[str, Any]) -> dict[str, Any] | Raw:
    """Return the JSON of the tool that OpenInference encodes as a string in `element`, or else `element`."""
    tool_json = element.get("tool.json_schema")
    return Raw(tool_json.encode()) if isinstance(tool_json, str) and tool_json.startswith("{") else element
