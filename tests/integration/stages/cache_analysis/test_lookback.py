"""Rebuilding a day when late logs of the previous day change its cache misses."""

import shutil

from support.cache_calls import make_call


def test_late_file_rebuilds_next_day_only_if_it_changes_miss_cause(project):
    project.write_log(make_call("12:00:00", written=5000, day=7), make_call("00:01:00", written=5000))
    project.run_pipeline()
    project.write_log(make_call("18:00:00", written=5000, day=7), name="still-expired.jsonl")
    same_cause_result = project.run_pipeline()
    project.write_log(make_call("23:59:00", written=5000, day=7), name="warm.jsonl")
    new_cause_result = project.run_pipeline()
    incremental_files = project.read_lake_files()
    shutil.rmtree(project.lake)
    project.run_pipeline()

    assert [day.day for day in same_cause_result.days] == [7]
    assert [day.day for day in new_cause_result.days] == [7, 8]
    assert [row["cause"] for row in project.read_mart("cache_misses") if row["day"].day == 8] == ["prefix_changed"]
    assert project.read_lake_files() == incremental_files
