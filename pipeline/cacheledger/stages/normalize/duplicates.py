"""The rules that find duplicates by id. They come from retried deliveries, rotated logs and overlapping sources."""

import polars as pl

from cacheledger.stages.normalize.merging import LOG_ORDER, merge_rows

# Rows with equal keys may be duplicates.
MATCH_KEY = pl.coalesce("weak_key", "response_id")
# The parts of a `weak_key`. The labels can come from the file's path, which `line_hash` does not cover.
ONLY_ID = pl.coalesce("response_id", "request_id")
PATH_LABELS = pl.concat_str(pl.col("tenant", "route", "model", "session_id").fill_null(""), separator="|")
# The provider's id for the HTTP request. Some spans log it as the response id.
REQUEST_KEY = pl.coalesce(
    pl.when(pl.col(name).str.starts_with("req_")).then(name) for name in ("request_id", "response_id")
)

_is_dated = ~pl.col("is_undated")


def merge_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the `rows` that have the same `MATCH_KEY` and provider, and are on consecutive days or undated."""
    calls = merge_rows(_add_call_key(rows), pl.struct("match_group", "first_day"), owns_time=_is_dated)
    return calls.select(rows.columns)


def merge_agent_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge each telemetry event in `rows`, which has no response id, into the call with the same `REQUEST_KEY`."""
    request, response_id = ("view_day", "request_key"), pl.col("response_id")
    message_id = pl.when(response_id != pl.col("request_key")).then(response_id)
    is_other_response = (message_id != message_id.min().over(request)).fill_null(False)
    is_separate = is_other_response | ~pl.col("is_agent_event").any().over(request)
    keyed_rows = rows.with_columns(request_key=REQUEST_KEY)
    keyed_rows = keyed_rows.with_columns(separate_index=pl.when(is_separate).then(pl.int_range(pl.len())))
    return merge_rows(keyed_rows, pl.struct(*request, "separate_index"), owns_time=_is_dated).select(rows.columns)


def _add_call_key(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `match_group` and `first_day` to `rows`, and drop each dated row two or more days after its `first_day`."""
    rows = rows.with_columns(match_key=MATCH_KEY).sort(LOG_ORDER, maintain_order=True)
    key_columns = ("view_day", "match_key")
    # Identical lines without an id are separate calls within one file, and duplicates across files.
    occurrence_index = pl.int_range(pl.len()).over(*key_columns, "generation_id")
    # One response id at two providers is two calls. A row without a provider matches a row that has one, and so does a
    # span, which often names the vendor of the SDK instead.
    provider = pl.when(pl.col("span_id").is_null()).then("provider")
    rows = rows.with_columns(
        occurrence_index=pl.when(pl.col("weak_key").str.starts_with("line ")).then(occurrence_index),
        match_provider=pl.when(pl.col("weak_key").is_null()).then(provider.fill_null(provider.min().over(key_columns))),
    )
    rows = rows.with_columns(match_group=pl.struct(*key_columns, "occurrence_index", "match_provider").rank("dense"))

    # Dated rows match only across consecutive days, so an id that recurs after a longer gap is another call.
    day_number, match_group = pl.when(_is_dated).then(pl.col("day").cast(pl.Int32)), pl.col("match_group")
    is_same_group = match_group == pl.when(_is_dated).then(match_group).forward_fill().shift()
    continues_call = (is_same_group & (day_number - day_number.forward_fill().shift() <= 1)).fill_null(False)
    first_day = pl.when(~continues_call).then(day_number).forward_fill()
    # An undated row belongs to the earliest dated call, if there is one.
    first_day = pl.when(_is_dated).then(first_day).otherwise(day_number.min().over(match_group))
    rows = rows.sort(match_group, maintain_order=True).with_columns(first_day=first_day)
    return rows.filter(~_is_dated | (day_number <= pl.col("first_day") + 1))
