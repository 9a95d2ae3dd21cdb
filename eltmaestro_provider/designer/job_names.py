"""Finds the names under which the ledger knows a job file, whatever faults the file has."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache

from eltmaestro_provider.designer.folder import JobFolder
from eltmaestro_provider.elements.binding import Binder
from eltmaestro_provider.elements.node import parse_xml
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.head import JobName
from eltmaestro_provider.project.discovery import written_name


def names_of_file(folder: JobFolder, name: str) -> tuple[str, ...]:
    """Return the job's name and its former ones. A file that is gone, or that names no job, has none."""
    path = folder.job_path(name)
    try:
        content = folder.read(name)
    except EltError:
        return ()
    with suppress(EltError):
        return _declared_names(content)
    return tuple(filter(None, [written_name(path)]))


@lru_cache(maxsize=4)
def _declared_names(content: bytes) -> tuple[str, ...]:
    for node in parse_xml(content, "").children:
        if node.tag == JobName.tag:
            declared = Binder().bind(JobName, node)
            return (declared.name, *declared.formerly)
    return ()
