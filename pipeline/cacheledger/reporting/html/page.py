"""Rendering of the report's data, chart specifications and the Vega library into one HTML file."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import jinja2

from cacheledger.common.formatting import format_count, format_signed_usd, format_usd
from cacheledger.lake.selection import Selection
from cacheledger.reporting.html.charts import build_charts
from cacheledger.reporting.html.ledger_data import LedgerData
from cacheledger.reporting.html.tenant_data import TenantData
from cacheledger.reporting.html.vega_bundle import load_vega_bundle
from cacheledger.stages.cache_analysis.prompts.details import describe_change
from cacheledger.stages.comparison.descriptions import format_effects, format_labels, list_driver_notes
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.storage.atomic_file import replace_atomically
from cacheledger.tables.rollups import roll_up_measures

_HALF_PERCENT = 0.005
_MAGNITUDE_SUFFIXES = {10**12: "T", 10**9: "B", 10**6: "M", 10**3: "k"}


def write_report(snapshot: LakeSnapshot, selection: Selection, path: Path) -> None:
    """Write the report on `selection` to `path` atomically. `snapshot` supplies the settings and day states."""
    with replace_atomically(path) as temporary_path:
        is_for_tenant = selection.tenant is not None
        report = TenantData(snapshot, selection) if is_for_tenant else LedgerData(snapshot, selection)
        html = _load_template("tenant.html" if is_for_tenant else "ledger.html").render(
            report=report,
            charts=build_charts(report),
            vega_bundle=load_vega_bundle(),
            now=datetime.now(snapshot.lake.zone),
        )
        temporary_path.write_text(html, "utf-8")


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_compact": _format_compact,
        "format_count": format_count,
        "format_date": _format_date,
        "format_integer": "{:,}".format,
        "format_percent": _format_percent,
        "format_signed_usd": format_signed_usd,
        "format_usd": format_usd,
    }
    environment.globals |= {
        "compute_ratio": _compute_ratio,
        "describe_change": describe_change,
        "format_effects": format_effects,
        "format_labels": format_labels,
        "list_driver_notes": list_driver_notes,
        "roll_up_measures": roll_up_measures,
    }
    return environment.get_template(name)


def _compute_ratio(numerator: Decimal | float | None, denominator: Decimal | float | None) -> float | None:
    """Return `numerator` divided by `denominator`, or None if either is None or `denominator` is zero."""
    return float(numerator) / float(denominator) if numerator is not None and denominator else None


def _format_percent(ratio: float | None) -> str:
    """Format `ratio` as an integer percentage. A positive value that would round to 0% becomes `<1%`."""
    if ratio is None:
        return "\N{EN DASH}"
    return "<1%" if 0 < ratio < _HALF_PERCENT else f"{ratio:,.0%}"


def _format_compact(number: float | None) -> str:
    """Format `number` with a magnitude suffix, as in `1.2M`. None becomes `0`."""
    number = number or 0
    for magnitude, suffix in _MAGNITUDE_SUFFIXES.items():
        if abs(number) >= magnitude:
            return f"{number / magnitude:.1f}{suffix}"
    return f"{number:.0f}"


def _format_date(day: date) -> str:
    """Format `day` like `8 Dec 2026`."""
    return f"{day.day}\N{NO-BREAK SPACE}{day:%b %Y}"
