"""Replacement of several files between a pending and a final record."""

import pytest

from cacheledger.lake.records import MonthRecord
from cacheledger.lake.transaction import StagedFile, commit_changes, diff_digests
from support.faults import fail_writes_from

PENDING, FINAL = MonthRecord("2026-12"), MonthRecord("2026-12", "digest")


@pytest.fixture
def lake(project):
    lake = project.create_job().lake
    lake.write_file("staging/moved", b"staged")
    lake.write_file("marts/deleted", b"old")
    return lake


def apply_changes(lake, final_record):
    changes = [("marts/written", b"new"), ("marts/moved", StagedFile("staging/moved")), ("marts/deleted", None)]
    commit_changes(lake, changes, record_key="record.json", pending_record=PENDING, final_record=final_record)


@pytest.mark.parametrize("final_record", [FINAL, None])
def test_commit_changes_applies_each_kind_of_change_and_final_record(project, lake, final_record):
    apply_changes(lake, final_record)

    assert project.read_lake_files() == {"marts/written": b"new", "marts/moved": b"staged"}
    assert lake.read_record("record.json", MonthRecord) == final_record


@pytest.mark.parametrize("first_failing_index", [1, 2, 3, 4])
def test_interrupted_commit_leaves_pending_record(lake, monkeypatch, first_failing_index):
    fail_writes_from(monkeypatch, first_failing_index)

    with pytest.raises(OSError, match="No space"):
        apply_changes(lake, FINAL)

    assert lake.read_record("record.json", MonthRecord) == PENDING


def test_pending_digests_stay_changed_even_if_old_content_returns():
    old_digests = {"same": "1", "edited": "2", "removed": "3"}

    changed_keys, pending_digests = diff_digests(old_digests, {"same": "1", "edited": "4", "added": "5"})

    assert changed_keys == ["edited", "removed", "added"]
    assert diff_digests(pending_digests, old_digests)[0] == changed_keys
