"""Tests of `cacheledger tables`."""

from pathlib import Path

from typer.testing import CliRunner

from cacheledger.cli import app

DICTIONARY_PATH = Path(__file__).parents[4] / "docs/tables.md"


def test_documented_dictionary_matches_command_output():
    output = CliRunner().invoke(app, ["tables"]).output

    assert DICTIONARY_PATH.read_text("utf-8") == output, "run: cacheledger tables > docs/tables.md"
