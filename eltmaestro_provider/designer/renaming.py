"""These routes rename steps, and rename and copy jobs. `project/authoring` does the work."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter

from eltmaestro_provider.designer.folder import ChangedOnDisk, Draft, InFolder, JobFolder, JobPath, revision_of
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.head import JOB_NAME
from eltmaestro_provider.project.authoring.folder_files import FolderFiles
from eltmaestro_provider.project.authoring.job_renaming import JobRename, copy_job
from eltmaestro_provider.project.authoring.job_text import JobText
from eltmaestro_provider.project.authoring.step_renaming import StepRename, saved_ids

log = logging.getLogger(__name__)
router = APIRouter()


class StepsToRename(Draft):
    ids: dict[str, str]
    keeps_history: bool


class JobToCopy(JobPath):
    name: str


class JobToRename(JobToCopy):
    revision: str


@dataclass(frozen=True)
class MendedDraft:
    text: str


@dataclass(frozen=True)
class MendedFiles:
    path: str
    mended: list[str]


@router.post("/steps/rename")
def rename_steps(draft: StepsToRename, folder: InFolder) -> MendedDraft:
    rename = StepRename(_job_text(folder, draft.path, folder.content_of(draft)), draft.ids)
    if draft.keeps_history:
        return MendedDraft(folder.text_of(rename.keeping_history(saved_ids(folder.read_if_present(draft.path)))))
    return MendedDraft(folder.text_of(rename.as_new_steps()))


@router.post("/jobs/rename")
def rename_job(wanted: JobToRename, folder: InFolder) -> MendedFiles:
    name = JOB_NAME.parse(wanted.name)
    has_history = _has_history(name)
    with folder.locked():
        content = folder.read_if_present(wanted.path)
        if content is None or revision_of(content) != wanted.revision:
            raise ChangedOnDisk(f"{wanted.path} has changed on disk", "load it again, and then rename it")
        job = _job_text(folder, wanted.path, content)
        if has_history and name not in job.names:
            cause = f"another job has run as {name}, and this one would go on from that job's checkpoints"
            raise EltError(cause, "choose another name")
        renamed = JobRename(job, name).carry_out()
    return MendedFiles(_name_of(folder, renamed.path), [_name_of(folder, path) for path in renamed.mended])


@router.post("/jobs/copy")
def copy(wanted: JobToCopy, folder: InFolder) -> JobPath:
    with folder.locked():
        path = copy_job(_job_text(folder, wanted.path, folder.read(wanted.path)), wanted.name)
    return JobPath(path=_name_of(folder, path))


def _job_text(folder: JobFolder, name: str, content: bytes) -> JobText:
    return JobText(FolderFiles(root=folder.root, site=read_site(), holds=folder.holds), folder.job_path(name), content)


def _name_of(folder: JobFolder, path: Path) -> str:
    return path.relative_to(folder.root).as_posix()


def _has_history(name: str) -> bool:
    """A ledger that is down must not keep anyone from editing jobs."""
    try:
        with read_ledger(read_site()) as ledger:
            return bool(ledger.job_ids([name]))
    except EltError as error:
        log.warning("The ledger cannot say whether a job has run as %s: %s", name, error)
        return False
