"""Tests of `cacheledger sql`."""

import json
import re
from decimal import Decimal

import pytest

from cacheledger.common.errors import InputError
from support.export_project import create_export_project


@pytest.fixture(scope="module")
def published_project(tmp_path_factory):
    return create_export_project(tmp_path_factory.mktemp("sql"))


def test_sql_joins_tables_by_name_and_keeps_money_exact(published_project):
    query = "SELECT sum(d.cost_usd) AS usd, max(day) AS day FROM Tenant_Daily d JOIN tenant_monthly USING (tenant)"

    def run_query(*options):
        output = published_project.run_cli("sql", query, "--format", "json", *options).output
        return json.loads(output, parse_float=Decimal)

    assert run_query() == {"usd": Decimal("53.299"), "day": "2026-12-08"}  # 20.1 + 16.08 + 16.6 + 0.504 + 0.015
    assert run_query("--to", "2026-11-15") == {"usd": Decimal("0.015"), "day": "2026-11-01"}


def test_sql_prints_every_digit_of_row_wider_than_terminal(published_project):
    output = published_project.run_cli("sql", "FROM request_costs WHERE tenant = 'discount'").output

    assert re.search(r"^cost_usd +16\.08$", output, re.MULTILINE)


def test_sql_lists_tables_on_request_and_for_unknown_table(published_project):
    assert "request_costs" in published_project.run_cli("sql", "SHOW TABLES").output
    with pytest.raises(InputError, match=r"The tables are .*cost_daily"):
        published_project.run_cli("sql", "FROM costs")
