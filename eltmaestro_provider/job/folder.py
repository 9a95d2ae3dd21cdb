"""Finding the job files in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LOADER_FILE = "eltmaestro_jobs.py"
_HEAD_BYTES = 64 * 1024
_ROOT = re.compile(rb"<([A-Za-z_][\w.:-]*)")
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)


def _xml_files(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(files) if name.lower().endswith(".xml") and name[0] != ".")


def _is_other_xml(path: Path) -> bool:
    """Whether the file plainly is not a job. One that cannot be told apart is read, so that its fault shows."""
    with suppress(OSError), path.open("rb") as file:
        head = _COMMENT.sub(b"", file.read(_HEAD_BYTES).replace(b"\0", b""))
        root = _ROOT.search(head)
        return root is not None and root[1].lower() != b"job" and b"<jobName" not in head
    return False


def job_files(folder: Path) -> list[Path]:
    return [path for path in _xml_files(folder) if not _is_other_xml(path)]
