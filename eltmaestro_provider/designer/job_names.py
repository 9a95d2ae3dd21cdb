"""Finds the names under which the ledger knows a job file, whatever faults the file has."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from eltmaestro_provider.elements.binding import Binder
from eltmaestro_provider.elements.node import parse_xml
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.files import read_bytes
from eltmaestro_provider.job.head import JobName
from eltmaestro_provider.project.discovery import written_name


def names_of_file(path: Path) -> tuple[str, ...]:
    """Return the job's name and its former ones. A file that is gone, or that names no job, has none."""
    with suppress(EltError):
        if names := _declared_names(read_bytes(path, path.name)):
            return names
    return tuple(filter(None, [written_name(path)]))


@lru_cache(maxsize=4)
def _declared_names(content: bytes) -> tuple[str, ...]:
    for node in parse_xml(content, "").children:
        if node.tag == JobName.tag:
            declared = Binder().bind(JobName, node)
            return (declared.name, *declared.formerly)
    return ()
