"""These routes rename steps, and rename and copy jobs. `project/authoring` does the work."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from fastapi import APIRouter

from eltmaestro_provider.designer.file_text import editable_text
from eltmaestro_provider.designer.folder import Draft, InFolder, JobFolder, JobPath
from eltmaestro_provider.designer.summaries import names_of
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.head import JOB_NAME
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
        return MendedDraft(editable_text(rename.keeping_history(saved_ids(folder.read_if_present(draft.path)))))
    return MendedDraft(editable_text(rename.as_new_steps()))


@router.post("/jobs/rename")
def rename_job(wanted: JobToRename, folder: InFolder) -> MendedFiles:
    name = JOB_NAME.parse(wanted.name)
    if name not in names_of(folder, wanted.path):
        _require_no_history(name)
    with folder.locked():
        job = _job_text(folder, wanted.path, folder.read_revision(wanted.path, wanted.revision))
        renamed = JobRename(job, name).carry_out()
    return MendedFiles(folder.name_of(renamed.path), list(map(folder.name_of, renamed.mended)))


@router.post("/jobs/copy")
def copy(wanted: JobToCopy, folder: InFolder) -> JobPath:
    name = JOB_NAME.parse(wanted.name)
    _require_no_history(name)
    with folder.locked():
        path = copy_job(_job_text(folder, wanted.path, folder.read(wanted.path)), name)
    return JobPath(path=folder.name_of(path))


def _job_text(folder: JobFolder, name: str, content: bytes) -> JobText:
    return JobText(folder.project_files(), folder.job_path(name), content)


def _require_no_history(name: str) -> None:
    try:
        with read_ledger(read_site()) as ledger:
            has_run = bool(ledger.job_ids([name]))
    except EltError as error:  # A ledger that is down must not keep anyone from editing jobs.
        log.warning("The ledger cannot say whether a job has run as %s: %s", name, error)
        return
    if has_run:
        cause = f"another job has run as {name}, and this one would go on from that job's checkpoints"
        raise EltError(cause, "choose another name")
