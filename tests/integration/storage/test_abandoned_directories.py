"""Cleanup of the temporary directories of killed processes."""

import os
import subprocess
import sys
from pathlib import Path


def test_temporary_directory_is_deleted_only_after_its_process_is_killed(tmp_path):
    def start_process():
        code = "from cacheledger.storage.temporary_directory import LockedTemporaryDirectory; directory = LockedTemporaryDirectory(); print(directory.name, flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes)
        return process, Path(process.stdout.readline().decode().strip())

    (user_directory := tmp_path / "cacheledger-demo").mkdir()
    (killed, abandoned), (alive, in_use) = start_process(), start_process()
    killed.kill()
    killed.communicate()
    assert abandoned.exists()

    later, _ = start_process()
    later.communicate(b"\n")

    assert set(tmp_path.iterdir()) == {user_directory, in_use}
    alive.communicate(b"\n")
    assert set(tmp_path.iterdir()) == {user_directory}
