"""A subprocess that imports Great Expectations while the run reads logs and builds days, and then evaluates suites.

The import holds the GIL for longer than the rest of a small run takes, so a thread would not overlap with that work.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from cacheledger.common.concurrency import PROCESS_ENVIRONMENT
from cacheledger.lake.records import Check
from cacheledger.settings.model import Expectation
from cacheledger.stages.validate.evaluation import evaluate_suite, get_batch_definition

# Great Expectations imports these if they are installed, for data sources that the gate does not use.
_UNUSED_PACKAGES = ("boto3", "botocore", "cryptography", "google", "psycopg2", "sqlalchemy")

_current_process: ContextVar[subprocess.Popen[bytes] | None] = ContextVar("gx_process", default=None)


@contextmanager
def start_gx_process(max_workers: int | None) -> Iterator[None]:
    """Make `submit_suite` use a new subprocess during the block, unless `max_workers` is 1 or that saves no time."""
    has_interpreter = sys.executable and not hasattr(sys, "frozen")  # an application can embed Python
    if (max_workers or os.process_cpu_count()) == 1 or "great_expectations" in sys.modules or not has_interpreter:
        yield
        return
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = PROCESS_ENVIRONMENT | os.environ
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
    try:
        with _current_process.set(process):
            yield
    finally:
        process.kill()
        process.communicate()  # closes the pipes, even if one is broken


def submit_suite(suite: list[Expectation], table: Any) -> list[Check]:
    """Return `evaluate_suite(suite, table)`, from the subprocess if it is running.

    If the subprocess fails, the suite is evaluated in this process, which raises any error with its traceback.
    """
    process = _current_process.get()
    if process and process.stdin and process.stdout:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump((suite, table), process.stdin)
            process.stdin.flush()
            checks: list[Check] = pickle.load(process.stdout)
            return checks
        _current_process.set(None)
    return evaluate_suite(suite, table)


def _serve_suites() -> None:
    """Evaluate each suite and table on standard input. The end of the input raises an error, which ends the process."""
    responses, sys.stdout = sys.stdout.buffer, sys.stderr
    sys.modules.update(dict.fromkeys(_UNUSED_PACKAGES))  # type: ignore[arg-type]
    get_batch_definition()
    while True:
        pickle.dump(evaluate_suite(*pickle.load(sys.stdin.buffer)), responses)
        responses.flush()


if __name__ == "__main__":
    _serve_suites()
