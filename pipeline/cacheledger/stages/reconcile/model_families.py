"""Model families, which match a cloud bill's SKU names, such as `Claude 4.5 Sonnet`, with the model ids of logs."""

import re
from functools import cached_property

from cacheledger.rates.model_names import remove_date_suffix
from cacheledger.rates.rate_catalog import RateCatalog

type _FamilyKey = tuple[frozenset[str], tuple[int, ...]]  # a name's words, and its numbers in order

# The path, geography and vendor before an id, and the revision or release date after it.
_ID_PREFIX = re.compile(r"^(.*/)?([a-z-]+\.(?=[a-z]))*")
_REVISION = re.compile(r"[ -]v\d(:\d+)?$|-\d:\d+$|[ -]\d{3,4}$")
_WORD = re.compile(r"[a-z]+")
_NUMBER = re.compile(r"\d+")
_ZERO_MINOR_VERSION = re.compile(r"(?<=\d)\.0\b")
_IGNORED_WORDS = frozenset({"preview", "instruct", "latest", "anthropic", "amazon", "meta", "openai"})


class ModelFamilies:
    """The models in the rate tables, grouped so that word order, punctuation, dates and geography are ignored."""

    def __init__(self, rate_catalog: RateCatalog) -> None:
        self._rate_catalog = rate_catalog

    def find_family(self, name: str) -> str | None:
        """Return the family of the model `name`, or None unless a model in the rate tables has exactly its words."""
        return self._names_by_key.get(_compute_key(_remove_qualifiers(name)))

    @cached_property
    def _names_by_key(self) -> dict[_FamilyKey, str]:
        """The name of each family. That is its first model's, in the bundled tables if they have one."""
        names_by_key: dict[_FamilyKey, str] = {}
        for tables in self._rate_catalog.list_tables():
            for _, model in tables.model_keys:
                name = _remove_qualifiers(model)
                if _WORD.search(name):
                    names_by_key.setdefault(_compute_key(name), name)
        return names_by_key


def _remove_qualifiers(name: str) -> str:
    """Return `name` in lower case, without the parts that distinguish the models of one family."""
    return _REVISION.sub("", remove_date_suffix(_ID_PREFIX.sub("", name.lower())))


def _compute_key(name: str) -> _FamilyKey:
    numbers = _NUMBER.findall(_ZERO_MINOR_VERSION.sub("", name))
    return frozenset(_WORD.findall(name)) - _IGNORED_WORDS, tuple(map(int, numbers))
