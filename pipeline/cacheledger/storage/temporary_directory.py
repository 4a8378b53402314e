"""Temporary directories that a later process deletes if the process that created them was killed."""

import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

_DIRECTORY_PREFIX = "cacheledger-"
_LOCK_FILE_NAME = ".lock"
_MARKER_FILE_NAME = ".abandoned-unless-locked"


class LockedTemporaryDirectory(TemporaryDirectory[str]):
    """A temporary directory that holds a file lock, which tells other processes that it is in use.

    It is deleted when its `with` block exits or when it is garbage collected. The first instance in a process also
    deletes the directories that killed processes left.
    """

    def __init__(self) -> None:
        super().__init__(prefix=_DIRECTORY_PREFIX)
        directory = Path(self.name)
        self._lock = FileLock(directory / _LOCK_FILE_NAME, thread_local=False)
        self._lock.acquire()
        # The marker is created after the lock, so a directory that is in use is never both marked and unlocked.
        (directory / _MARKER_FILE_NAME).touch()
        _delete_abandoned_directories(directory.parent, directory.stat().st_uid)


@cache
def _delete_abandoned_directories(parent_directory: Path, user_id: int) -> None:
    """Delete the marked, unlocked directories of `user_id` in `parent_directory`, once per process."""
    for directory in parent_directory.glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # the directory is locked, or was deleted since the listing
            if directory.lstat().st_uid == user_id and (directory / _MARKER_FILE_NAME).exists():
                with FileLock(directory / _LOCK_FILE_NAME, blocking=False):
                    shutil.rmtree(directory)
