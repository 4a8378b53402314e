"""Evaluation of the row rules in a table contract. A violation rejects only its own row."""

import polars as pl

from cacheledger.tables.contracts import RowRule


def find_first_violation(rules: list[RowRule]) -> pl.Expr:
    """Return `"<name>: <cause>"` for the first of `rules` whose check is false, or null. A null check passes."""
    violations = []
    for rule in rules:
        message = pl.format("{}: {}", pl.lit(rule.name), pl.sql_expr(rule.cause or "''"))
        violations.append(pl.when(~pl.sql_expr(rule.check)).then(message))
    return pl.coalesce(violations)
