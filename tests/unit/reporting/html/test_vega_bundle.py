"""Tests of the user's cache of the Vega bundle."""

import pytest

from cacheledger.reporting.html.vega_bundle import load_vega_bundle

load_in_new_process = load_vega_bundle.__wrapped__


@pytest.fixture(autouse=True)
def _number_bundles(tmp_path, monkeypatch):
    bundles = iter(["first", "second"])
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda: next(bundles))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize("kept_byte_count", [0, 1, 15])
def test_bundle_is_reused_until_its_file_is_truncated(tmp_path, kept_byte_count):
    assert [load_in_new_process(), load_in_new_process()] == ["first", "first"]

    (path,) = (tmp_path / "cache/cacheledger").iterdir()
    path.write_bytes(path.read_bytes()[:kept_byte_count])

    assert [load_in_new_process(), load_in_new_process()] == ["second", "second"]


def test_bundle_is_built_each_time_if_cache_is_not_writable(tmp_path):
    (tmp_path / "cache").touch()

    assert [load_in_new_process(), load_in_new_process()] == ["first", "second"]
