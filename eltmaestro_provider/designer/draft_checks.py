"""Check a draft as `eltmaestro check` would check its file, and list the variables that it may use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from eltmaestro_provider.dags.builder import with_dag_faults
from eltmaestro_provider.designer.draft_job import DraftJob
from eltmaestro_provider.errors import EltError, Location
from eltmaestro_provider.job.checks import Findings, check_file
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.secrets import secrets_of
from eltmaestro_provider.job.variable_scopes import stand_in_resolver
from eltmaestro_provider.project.discovery import copy_fault, original_file, written_name
from eltmaestro_provider.project.folder_checks import CheckedFile, with_asset_faults
from eltmaestro_provider.secrets.masking import MASK
from eltmaestro_provider.sources.ranges import EXTRACT_CONDITION
from eltmaestro_provider.steps.base.step import Caution
from eltmaestro_provider.variables.scope import UnknownVariable, Value

_LONGEST_VALUE = 200
_OF_EACH_STEP = ("STEPID", EXTRACT_CONDITION)


@dataclass(frozen=True)
class DraftVariable:
    name: str
    value: str


def check_draft(draft: DraftJob) -> Findings:
    """Check the draft by itself or, if it uses variables that a parent defines, as that parent's child."""
    findings = check_file(draft.path, draft.site, draft.airflow, files=draft.files)
    if any(isinstance(fault, UnknownVariable) for fault in findings.faults) and (caller := draft.part.job.caller):
        findings = check_file(draft.path, draft.site, draft.airflow, files=draft.files, caller=caller)
    draft.cancellation.check()
    return with_dag_faults(findings)


def folder_faults(draft: DraftJob, findings: Findings, job: Job) -> Iterator[EltError]:
    """Yield the faults that only the folder's other jobs show. `job` is as much of the draft as can be read."""
    if not findings.faults:
        yield from with_asset_faults([CheckedFile.of(draft.path, findings)], draft.site)[0].faults
    namesakes = [path for path in draft.folder.job_paths() if written_name(path) == job.name]
    if not (others := [path for path in namesakes if path != draft.path]):
        return
    # A name that has only just been typed is never the draft's to keep, even if saving would take it from the other.
    holder, where = original_file(job.name, namesakes, draft.site), job.where("jobName")
    if holder != draft.path:
        yield copy_fault(job.name, Location(str(holder)), where)
    else:
        cause = f"{others[0]} has the name {job.name} too, so that file counts as a copy and does not run"
        yield Caution(cause, "give one of the two another name, or remove it", where)


def variables_of(draft: DraftJob, job: Job) -> list[DraftVariable]:
    """List what `$` may complete. A value from a file is shown as it is written, and any other as the next run's."""
    scope, secrets = stand_in_resolver(job).scope, secrets_of([job])
    of_run: dict[str, Value] = {}
    with suppress(EltError), draft.preview(job) as (_, preview):  # The names do not need the ledger.
        of_run = {name: preview.scope[name] for name in preview.scope}
    unknown = {*job.step_variables, *job.platform.live_names}

    def shown(name: str) -> str:
        if name in unknown or name not in scope:
            return ""
        value = scope[name]
        if not value.written:
            value = of_run.get(name, Value("", secret=value.secret))
        return MASK if value.secret else draft.secrets.mask(secrets.mask(value.text))[:_LONGEST_VALUE]

    return [DraftVariable(f"${name}", shown(name)) for name in sorted({*scope, *_OF_EACH_STEP}) if name]
