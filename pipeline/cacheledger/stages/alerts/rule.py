"""The types of an alert and an alert rule, and the resolution of a rule's `[[alerts]]` settings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NamedTuple

import polars as pl

from cacheledger.settings.alerts import AlertSetting
from cacheledger.stages.alerts.month import MonthView

ALL_ROUTES_SUBJECT = "all routes"
NO_ROUTE_SUBJECT = "traffic with no route"

SEVERITIES = ("info", "warning", "critical")  # in ascending order
BUDGET_PERCENT_PREFIX = r"^(\d+)% of "  # the part of a budget alert's subject that is not part of its condition
FORECAST_SUBJECT_PREFIX = "monthly budget of "

type Severity = Literal["info", "warning", "critical"]


class Alert(NamedTuple):
    """A row of the `alerts` mart without the name of its rule, and the `min_usd` setting that applies to it."""

    day: date
    tenant: str | None
    subject: str
    value: float
    threshold: float
    message: str
    severity: Severity = "warning"
    at_stake_usd: float | None = None
    min_usd: float = 0

    @property
    def is_minor(self) -> bool:
        """Whether less than `min_usd` is at stake, so that the alert is not published."""
        return self.at_stake_usd is not None and 0 <= self.at_stake_usd < self.min_usd


@dataclass(frozen=True)
class AlertRule:
    """A named check on one month of marts.

    Attributes:
        name: The value of `rule` in the settings and in the `alerts` mart.
        find_alerts: Evaluates the rule, given a view of the month and the rule itself.
        defaults: The default of each setting that the rule accepts, other than `enabled`.
        supports_route: Whether a setting can name a route. Such a rule is run on one shard of tenants at a time,
            unless it `needs_all_tenants`.
        needs_all_tenants: Whether the alerts of one tenant depend on the traffic of others, or the rule reads its
            table in chunks, so that each shard would only read it again.
        has_fractional_threshold: Whether `threshold` must be between 0 and 1.
        needs_published_days: Whether to skip a month that has fixed costs and no published day.
        min_history_days: The days of history without which `find_alerts` has no baseline, and is not called.
        is_cumulative: Whether a day's `at_stake_usd` includes that of the month's earlier days.
        merge_alerts: Replaces the rule's alerts for all tenants, including minor ones, given the view and the rule.
    """

    name: str
    find_alerts: Callable[[MonthView, AlertRule], Iterable[Alert]]
    defaults: dict[str, Any] = field(default_factory=dict)
    supports_route: bool = False
    needs_all_tenants: bool = False
    has_fractional_threshold: bool = False
    needs_published_days: bool = True
    min_history_days: int = 0
    is_cumulative: bool = False
    merge_alerts: Callable[[list[Alert], MonthView, AlertRule], Iterable[Alert]] | None = None

    @property
    def is_sharded(self) -> bool:
        """Whether the rule is run on one shard of tenants at a time."""
        return self.supports_route and not self.needs_all_tenants

    def list_alerts(self, view: MonthView) -> list[Alert]:
        """Return the result of `find_alerts` for `view`, or no alerts if its history is too short."""
        return list(self.find_alerts(view, self)) if view.history_day_count >= self.min_history_days else []

    def apply_rule_settings(self, rows: pl.DataFrame, view: MonthView) -> pl.DataFrame:
        """Return the `rows` for which the settings of `view` enable the rule, with a column for each setting.

        The most specific `[[alerts]]` entry takes precedence: tenant and route, then tenant, then route, then neither.
        """
        entries = [entry for entry in view.settings.alerts if entry.rule == self.name]
        entries.sort(key=lambda entry: (entry.tenant is not None, entry.route is not None))
        columns = {name: pl.lit(default) for name, default in {"enabled": True, **self.defaults}.items()}
        rows = rows.with_columns(**columns)
        for entry in entries:
            values = {name: value for name in columns if (value := getattr(entry, name)) is not None}
            rows = rows.with_columns(
                pl.when(_is_in_scope(entry)).then(pl.lit(value)).otherwise(name).alias(name)
                for name, value in values.items()
            )
        return rows.filter("enabled")


def create_alert(row: dict[str, Any], subject: str, value: float, message: str, at_stake_usd: float | None) -> Alert:
    """Return a warning with the `day`, `tenant`, `threshold` and `min_usd` of `row`, and the other arguments."""
    return Alert(
        row["day"], row["tenant"], subject, value, row["threshold"], message, "warning", at_stake_usd, row["min_usd"]
    )


def format_scope(tenant: str, route: str | None) -> str:
    """Return the name in a message of `tenant`, or of its `route` if that is given."""
    return f"{tenant}: {route}" if route else tenant


def _is_in_scope(entry: AlertSetting) -> pl.Expr:
    """Return a predicate for the rows that have the tenant and route of `entry`, where it names them."""
    predicate = pl.lit(True)
    if entry.tenant:
        predicate &= pl.col("tenant") == entry.tenant
    if entry.route:
        predicate &= pl.col("route") == entry.route
    return predicate
