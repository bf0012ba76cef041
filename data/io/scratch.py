"""A folder on this machine for files on their way to a bucket."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX = "regionfeat-uploads-"


def scratch_folder() -> Path:
    """This process's own. If the process is killed, the next one to ask deletes it."""
    return _folder_of(os.getpid())


@cache
def _folder_of(process: int) -> Path:
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or another user's.
            descriptor = _hold(other)
            shutil.rmtree(other, ignore_errors=True)
            os.close(descriptor)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        with suppress(BlockingIOError, FileNotFoundError):  # Another process swept it before we held it.
            _hold(folder)
            if folder.exists():
                atexit.register(_remove, folder, process)
                return folder


def _hold(folder: Path) -> int:
    """Lock the folder until its descriptor is closed, as it is when the process dies."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)
