"""Rendering of statements as HTML and CSV. Neither contains the current time, so the output is deterministic."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import batched, groupby
from operator import attrgetter

import jinja2
import polars as pl

from cacheledger.billing.close.causes import conceal_markup
from cacheledger.billing.close.statements import Statement, StatementLine
from cacheledger.billing.export.writers import format_csv_cells
from cacheledger.common.dates import list_month_days
from cacheledger.common.fingerprints import compute_fingerprint
from cacheledger.common.formatting import format_count, format_decimal, format_subject
from cacheledger.common.providers import STANDARD_TIER
from cacheledger.rates.units import UNIT_SIZE_LABELS
from cacheledger.tables.contracts import MONEY

_CSV_SCHEMA = {
    **dict.fromkeys(("month", "tenant", "kind", "for_month", "provider", "model", "service_tier"), pl.String()),
    **dict.fromkeys(("item", "description"), pl.String()),
    "quantity": pl.Int64(),
    "unit_price": MONEY,
    "unit_size": pl.Int64(),
}
_CSV_BATCH_STATEMENTS = 1000
_MAX_SLUG_LENGTH = 60
_HASH_SUFFIX_LENGTH = 12


def render_documents(statements: list[Statement], zone_name: str, *, is_draft: bool) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of the HTML file and the CSV file for each of `statements`, which are of one month.

    The HTML states `zone_name` as the time zone of the period, and has a draft notice if `is_draft`.
    """
    statements = sorted(map(_conceal_markups, statements), key=attrgetter("currency"))
    for statement, csv_text in zip(statements, _render_csv_files(statements), strict=True):
        file_stem = get_file_stem(statement.tenant)
        yield f"{file_stem}.html", _render_html(statement, zone_name, is_draft=is_draft).encode()
        yield f"{file_stem}.csv", csv_text.encode()


def get_file_stem(tenant: str) -> str:
    """Return a file name for `tenant`, without an extension, that is valid on any file system.

    A name that had to be changed gets a hash suffix, so that two tenants never share a file.
    """
    slug = re.sub(r"[^a-z0-9_-]+", "_", tenant.lower()).strip("_-")[:_MAX_SLUG_LENGTH]
    if slug == tenant:
        return slug
    return f"{slug or 'tenant'}.{compute_fingerprint(tenant)[:_HASH_SUFFIX_LENGTH]}"


def _conceal_markups(statement: Statement) -> Statement:
    """Return `statement` with the causes of its corrections as its tenant sees them."""
    lines = [line._replace(description=conceal_markup(line.description)) for line in statement.correction_lines]
    return replace(statement, correction_lines=lines)


def _group_lines(lines: list[StatementLine]) -> Iterator[tuple[str, Iterator[StatementLine]]]:
    """Group consecutive `lines` by their heading, which is their model and tier if they have one."""

    def get_heading(line: StatementLine) -> str:
        if not line.service_tier:
            return "Other charges"
        tier_suffix = "" if line.service_tier == STANDARD_TIER else f", {line.service_tier} tier"
        return format_subject(line.provider, line.model) + tier_suffix

    return groupby(lines, get_heading)


def _render_html(statement: Statement, zone_name: str, *, is_draft: bool) -> str:
    days = list_month_days(statement.month)
    period = f"{days[0].day} to {days[-1].day} {days[0]:%B %Y}, {zone_name}"
    return _load_template().render(
        statement=statement,
        groups=_group_lines(statement.usage_lines),
        period=period,
        is_draft=is_draft,
        unit_size_labels=UNIT_SIZE_LABELS,
    )


def _render_csv_files(statements: list[Statement]) -> Iterator[str]:
    """Yield the CSV of each of `statements`. Consecutive ones in one currency are formatted together, for speed."""
    for currency, group in groupby(statements, attrgetter("currency")):
        for batch in batched(group, _CSV_BATCH_STATEMENTS, strict=False):
            lines = [
                line._asdict() | {"month": statement.month, "tenant": statement.tenant}
                for statement in batch
                for line in statement.lines
            ]
            rows = pl.DataFrame(lines, _CSV_SCHEMA).with_columns(
                amount=pl.Series([line["amount"] for line in lines]),
                currency=pl.lit(currency),
                usd_per_unit=pl.lit(batch[0].usd_per_unit),
            )
            cells, offset = format_csv_cells(rows), 0
            for statement in batch:
                yield cells.slice(offset, len(statement.lines)).write_csv()
                offset += len(statement.lines)


def _format_amount(amount: Decimal) -> str:
    """Format `amount` with thousands separators and a typographic minus sign."""
    # Adding 0 removes the sign of a negative zero.
    return f"{amount + 0:,f}".replace("-", "\N{MINUS SIGN}")


def _format_unit_price(price: Decimal) -> str:
    """Format `price` with its significant decimal places, and at least two."""
    return f"{price:,.2f}" if price == round(price, 2) else f"{price.normalize():,f}"


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cacheledger.billing.close", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "format_amount": _format_amount,
        "format_count": format_count,
        "format_decimal": format_decimal,
        "format_unit_price": _format_unit_price,
    }
    return environment.get_template("statement.html")
