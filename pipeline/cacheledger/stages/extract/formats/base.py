"""The interface of a source format. A format locates labels and usage objects; normalization interprets the counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Raw

from cacheledger.responses.exclusions import RecordSkippedError
from cacheledger.stages.extract.fast_path import FastDecoder
from cacheledger.stages.extract.records import Call

type RawObject = Mapping[str, Raw]  # a JSON object whose values are not decoded
type RecordParser = Callable[[bytes], Sequence[Call]]

# A file fails if it has token counts and every record is skipped for this reason. Any other reason is deliberate.
NOT_A_CALL = RecordSkippedError("not a model call")
ERROR_RESPONSE = RecordSkippedError("error response")
TOKEN_COUNT = RecordSkippedError("token count")
GATEWAY_CACHE_HIT = RecordSkippedError("answered from the proxy's cache")


class KnownRecordSkippedError(RecordSkippedError):
    """A record is certainly in its file's format and is not a call, so no other format is tried on it."""


KNOWN_NON_CALL = KnownRecordSkippedError(str(NOT_A_CALL))


class TableColumns(NamedTuple):
    """The columns of a format whose records can be the rows of a CSV or Parquet file.

    A row is passed to the format's parser as a JSON object with these names as keys. Its values are strings, which
    hold JSON for a nested value, and an empty cell is null. A column that the file lacks has no key.
    The header's letter case and spacing do not matter.

    Attributes:
        required: A table that has all of these columns is in this format.
        optional: The other columns that the format reads.
        counts: Those of the columns from which thousands separators are removed.
        timestamp: The one of the columns whose local dates are rewritten as year-month-day.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    counts: tuple[str, ...]
    timestamp: str


@dataclass(frozen=True)
class Format:
    """One structure of JSON log record.

    Attributes:
        name: The value of the `format` setting that selects it.
        matches_record: Returns whether a record with the given top-level fields has this format.
        parse_record: Returns the calls in the JSON text of one record.
        get_path_labels: Returns the default labels that a file's path implies.
        decode_simple_record: The fast path, which is tried before `parse_record`.
        create_mapped_parser: Returns a parser that applies a source's `fields` setting. A format with several calls
            per record needs it.
        create_file_parser: Returns a parser to use instead of `parse_record` for one file. A format whose records
            depend on earlier ones needs it. The parser receives every record of the file once, in order.
            It must decode a record before it changes its state: after a decoding error, it can receive the record
            again, sanitized or split.
        table_columns: Set if the records can be rows of a table.
        is_side_file: Returns whether a path is a file that the format's producer keeps beside its logs, and that has
            no calls. Such a file is skipped without being parsed.
        is_transcript: The strings in a record are conversation text, so token counts in them are not usage.
            Most records repeat an earlier one, and are only counted.
        derives_tenant: A record's tenant is only derived from another of its labels, so `{tenant}` in the source's
            path takes precedence.
    """

    name: str
    matches_record: Callable[[RawObject], bool]
    parse_record: RecordParser
    get_path_labels: Callable[[str], dict[str, str]] = lambda path: {}
    decode_simple_record: FastDecoder | None = None
    create_mapped_parser: Callable[[dict[str, str]], RecordParser] | None = None
    create_file_parser: Callable[[], RecordParser] | None = None
    table_columns: TableColumns | None = None
    is_side_file: Callable[[str], bool] = lambda path: False
    is_transcript: bool = False
    derives_tenant: bool = False
