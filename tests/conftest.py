"""Fixtures and Hypothesis settings for all tests."""

import pytest
from hypothesis import HealthCheck, settings

from cacheledger.stages.validate import gate
from support.gate_cache import run_suite_with_cache
from support.project import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    """Keep a test from reading the developer's settings or warehouse, or writing a key file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHELEDGER_DIGEST_KEY", "test key")
    for name in ("CACHELEDGER_CONFIG", "CACHELEDGER_WAREHOUSE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True, scope="session")
def _cache_gate_results():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "run_suite", run_suite_with_cache)
        yield


@pytest.fixture(autouse=True, scope="session")
def _isolate_user_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
