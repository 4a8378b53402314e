"""The subprocess in which a run evaluates its suites."""

import subprocess
import sys

import pytest

from support.builders import make_record

SCRIPT = """
import sys, cacheledger, psutil
from cacheledger.stages.validate import gate

def check_marts(*arguments, check_marts=gate._check_marts):
    if {kills_subprocess}:
        psutil.Process().children()[0].kill()
    return check_marts(*arguments)

gate._check_marts = check_marts
(validation,) = cacheledger.run().validations
print(*validation.get_failed_checks("warning"), "great_expectations" in sys.modules, psutil.Process().children())
"""


@pytest.mark.parametrize("kills_subprocess", [False, True])
def test_gate_runs_in_subprocess_unless_that_is_killed(project, kills_subprocess):
    project.write_log(make_record(tenant="acme"))
    project.write_settings(
        '[[expectations]]\ntable = "tenant_daily"\ntype = "expect_column_values_to_be_in_set"\nseverity = "warning"\n'
        'kwargs = {column = "tenant", value_set = ["globex"]}',
        top_level="workers = 2",
    )
    project.run_pipeline()  # so that the script does not import Great Expectations to check the expectation
    project.write_log(make_record(tenant="initech"), name="more.jsonl")
    command = [sys.executable, "-c", SCRIPT.format(kills_subprocess=kills_subprocess)]

    run = subprocess.run(command, cwd=project.directory, capture_output=True, text=True, check=True)

    assert run.stdout.endswith(f"2 of 2 rows fail, such as acme, initech {kills_subprocess} []\n")
