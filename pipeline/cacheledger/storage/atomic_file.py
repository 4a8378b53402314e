"""Atomic replacement of a local file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from cacheledger.common.errors import InputError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file in the directory of `path`, and rename it to `path` if the block succeeds.

    Raises:
        InputError: `path` exists and is not a regular file, or its directory is not writable.
    """
    temporary_path = path.parent / f".{uuid4().hex}.tmp"
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file; name a file to write")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
