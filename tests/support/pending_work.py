"""A lake with pending work, for tests that interrupt a run or corrupt its files."""

import shutil
import subprocess
import sys

import polars as pl

from support.builders import encode_lines, make_id, make_message, make_record
from support.project import Project

# Prints "ready" after its imports, so that signals arrive while the pipeline runs.
RUN_SCRIPT = """
import sys
from cacheledger import cli
from cacheledger.orchestration import job
from cacheledger.stages.validate.gx_import import import_great_expectations
import_great_expectations()
print("ready", flush=True)
sys.argv = ["cacheledger", "run"]
cli.main()
"""


class PendingWorkScenario:
    """A published lake with pending work: a grown log, a late duplicate, a new day and a rate edit."""

    def __init__(self, directory):
        self.project, self.saved_lake, duplicate_id = Project(directory / "project"), directory / "saved", make_id()
        project, split_line = self.project, encode_lines(make_record(make_message(7)))
        project.write_settings("[[budgets]]\nmonthly_usd = 1")
        project.write_log(
            make_record(make_message(500_000)),
            make_record(make_message(id=duplicate_id), timestamp="2026-12-09T00:00:01Z"),
        )
        project.append_to_log(split_line[:30])
        project.run_pipeline()
        project.append_to_log(split_line[30:])
        project.write_log(
            make_record(make_message(id=duplicate_id), timestamp="2026-12-08T23:59:59Z"),
            make_record(timestamp="2026-11-30"),
            name="late.jsonl",
        )
        project.write_rates("provider,model,effective_from,input", "anthropic,claude-sonnet-4-6,2026-12-08,2")
        shutil.copytree(project.lake, self.saved_lake)
        project.run_pipeline()
        self.expected_files = project.read_lake_files()

    def restore_lake(self):
        shutil.rmtree(self.project.lake)
        shutil.copytree(self.saved_lake, self.project.lake)

    def start_run(self, **options):
        self.restore_lake()
        run = subprocess.Popen(
            [sys.executable, "-c", RUN_SCRIPT],
            cwd=self.project.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )
        assert run.stdout.readline() == b"ready\n"
        return run

    def assert_run_recovers(self):
        for name, data in self.project.read_lake_files().items():
            assert name.endswith("/data.parquet")
            pl.read_parquet(data)
        result = self.project.run_pipeline()
        assert result.ok
        assert self.project.read_lake_files() == self.expected_files
        assert sum(commit.balance.records for commit in result.published + result.unchanged) == 5
