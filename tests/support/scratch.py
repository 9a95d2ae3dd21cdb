"""Temporary files go in memory where there is room, because DuckDB and SQLite wait for the disk at every commit."""

import atexit
import os
import tempfile
from pathlib import Path

import psutil

_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 8 * 2**30


def keep_temporary_files_in_memory():
    """They are removed when the run ends. To look at a failed test's files, set TMPDIR."""
    if "TMPDIR" in os.environ or not _is_usable():
        return
    folder = tempfile.TemporaryDirectory(dir=_MEMORY, ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    Path(folder.name).chmod(0o711)  # Some servers run as another user.
    os.environ["TMPDIR"] = tempfile.tempdir = folder.name


def folder_on_disk():
    """For files that would take too much memory."""
    return tempfile.TemporaryDirectory(dir="/tmp" if Path(tempfile.gettempdir()).is_relative_to(_MEMORY) else None)


def _is_usable():
    """In a container, the folder is usually small and does not let programs run."""
    if not os.access(_MEMORY, os.W_OK) or os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC:
        return False
    return min(psutil.disk_usage(str(_MEMORY)).free, psutil.virtual_memory().available) > _ROOM_BYTES
