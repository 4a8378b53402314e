"""A benchmark of the same cold run through the command line, the Python API and the daily DAG."""

import os
import sys
from pathlib import Path

import logs
from cacheledger.common.resources import DAGS_DIRECTORY
from measurement import measure_command, print_result
from sessions import generate_labelled_calls
from workload import FILES_PER_WORKLOAD, Workload

_SMALL_CALL_COUNT = 2000

# The interpreter's arguments. `dags test` runs the tasks serially in one process, so it excludes scheduling latency.
_INTERFACE_ARGUMENTS = {
    "Command line": ("-m", "cacheledger", "run"),
    "Python API": ("-c", "import cacheledger; assert cacheledger.run().ok"),
    "DAG": ("-m", "airflow", "dags", "test", "cacheledger_daily", str(logs.START_TIMESTAMP.date())),
}


def benchmark_interfaces(directory: Path, scale: int) -> None:
    """Compare each interface with the command line on a small day and on `scale` labelled calls, in `directory`."""
    settings_path = directory / "cacheledger.toml"
    settings_path.write_text('lake = "day/lake"\n[[sources]]\npath = "day/logs"\n')
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(directory / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS_DIRECTORY),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "CACHELEDGER_CONFIG": str(settings_path),
    }
    measure_command(sys.executable, "-m", "airflow", "db", "migrate", environment=environment)

    for call_count in (_SMALL_CALL_COUNT, scale):
        workload = Workload(directory / "day")
        workload.add_calls(generate_labelled_calls(call_count), call_count // FILES_PER_WORKLOAD)
        command_line_seconds = 0.0
        for name, arguments in _INTERFACE_ARGUMENTS.items():
            workload.prepare_cold_run()
            run = measure_command(sys.executable, *arguments, environment=environment)
            workload.check_total()
            command_line_seconds = command_line_seconds or run.seconds
            print_result(f"{name}, {call_count:,} calls", run, f"{run.seconds / command_line_seconds:.2f}x")
