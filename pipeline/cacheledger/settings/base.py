"""The base class and the validation that all sections of the settings share.

Sections are fingerprinted and stored in the lake, so their encoded keys and their field order must not change.
"""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec import Meta

type NonEmptyString = Annotated[str, Meta(min_length=1)]


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A TOML table of the settings file. An unknown key is a validation error."""


def validate_timezone(name: str) -> None:
    """Raise ValueError unless `name` is an IANA time zone."""
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin") from None
