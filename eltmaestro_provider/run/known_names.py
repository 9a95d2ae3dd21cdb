"""Find the names under which the ledger has the history of a job or a step. Its file may list only some of them."""

from __future__ import annotations

from pathlib import Path

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.project.discovery import folder_of, job_files, written_name
from eltmaestro_provider.state.ledger.reader import LedgerReader
from eltmaestro_provider.state.ledger.records import JobRecord
from eltmaestro_provider.state.ledger.renames import all_job_names, all_step_ids, note_renames
from eltmaestro_provider.state.ledger.writer import LedgerWriter
from eltmaestro_provider.steps.base.step import Step


def job_records(ledger: LedgerReader, job: Job) -> list[JobRecord]:
    return ledger.jobs_named(all_job_names(ledger, job.names))


def job_ids(ledger: LedgerReader, job: Job) -> list[int]:
    return [record.id for record in job_records(ledger, job)]


def step_names(ledger: LedgerReader, job: Job, step: Step) -> tuple[list[str], list[str]]:
    """Return the job's names and the step's ids, each with the present one first."""
    names = all_job_names(ledger, job.names)
    return names, all_step_ids(ledger, names, (step.id, *step.formerly), job.plan.tasks)


def step_keys(ledger: LedgerReader, job: Job, step: Step) -> tuple[list[int], list[str]]:
    """Return the first two arguments of the ledger's queries about a step."""
    names, step_ids = step_names(ledger, job, step)
    return ledger.job_ids(names), step_ids


def store_renames(ledger: LedgerWriter, top: Job) -> None:
    """The jobs go in the order of their names, so that two batches which share some cannot wait for each other."""
    for _, job in sorted({job.name: job for _, job in top.tree()}.items()):
        _require_own_name(ledger, job)
        note_renames(ledger, job.names, {task.id: task.step.formerly for task in job.plan.tasks.values()})


def _require_own_name(ledger: LedgerReader, job: Job) -> None:
    """A job that has a former name is the renamed one again, unless that one is still in the folder."""
    later = set(all_job_names(ledger, job.names)).difference(job.names)
    for path in job_files(folder_of(job.folder / Path(job.file).name)) if later else ():
        if (other := written_name(path)) in later:
            raise EltError(
                f"{job.name} is a former name of {other}, so each of the two would skip the windows that the other ran",
                f"remove this file if {other} replaces it, or give it a name that no job has had",
                job.where("jobName"),
            )
