"""Which files `cacheledger init` writes, replaces and keeps."""

import hashlib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cacheledger.cli import app
from cacheledger.cli.scaffolding import BUNDLED_DAG_DIGESTS, compute_dag_digest
from cacheledger.common.resources import DAGS_DIRECTORY

DAG_COPY = Path("dags/cacheledger_daily.py")
BUNDLED_DAG = DAGS_DIRECTORY / DAG_COPY.name


def run_init():
    result = CliRunner().invoke(app, ["init", "--dags", "dags"], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def write_dag_copy(content):
    DAG_COPY.parent.mkdir()
    DAG_COPY.write_bytes(content)


@pytest.mark.parametrize("path", sorted(DAGS_DIRECTORY.glob("*.py")), ids=lambda path: path.name)
def test_digest_table_includes_bundled_dag(path):
    digest = compute_dag_digest(path)

    assert digest in BUNDLED_DAG_DIGESTS.get(path.name, ()), f"add {digest} to BUNDLED_DAG_DIGESTS[{path.name!r}]"


def test_init_writes_missing_dag():
    assert f"Wrote {DAG_COPY}\n" in run_init()
    assert DAG_COPY.read_text() == BUNDLED_DAG.read_text()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["lf", "crlf"])
def test_init_replaces_unmodified_dag_of_earlier_release(monkeypatch, newline):
    released_content = b"# An earlier release.\nimport cacheledger.removed_module\n"
    monkeypatch.setitem(BUNDLED_DAG_DIGESTS, DAG_COPY.name, {hashlib.sha256(released_content).hexdigest()})
    write_dag_copy(released_content.replace(b"\n", newline))

    assert f"Replaced {DAG_COPY}\n" in run_init()
    assert DAG_COPY.read_text() == BUNDLED_DAG.read_text()


def test_init_replaces_current_dag_and_keeps_settings():
    run_init()
    Path("cacheledger.toml").write_text("# edited\n")

    output = run_init()

    assert f"Replaced {DAG_COPY}\n" in output
    assert "Kept  cacheledger.toml\n" in output
    assert Path("cacheledger.toml").read_text() == "# edited\n"


@pytest.mark.parametrize("added_line", [b"# edited\n", b"# caf\xe9\n"], ids=["utf-8", "latin-1"])
def test_init_keeps_modified_dag_and_names_bundled_file(added_line):
    modified_content = BUNDLED_DAG.read_bytes() + added_line
    write_dag_copy(modified_content)

    output = run_init()

    assert DAG_COPY.read_bytes() == modified_content
    assert f"Kept  {DAG_COPY}\n" in output
    assert f"It has been modified. Compare it with the bundled file, {BUNDLED_DAG}\n" in output
    assert "Wrote dags/cacheledger_monthly.py\n" in output
