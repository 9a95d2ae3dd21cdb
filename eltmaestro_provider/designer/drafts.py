"""These routes check a draft, map its columns, and preview its steps. None of them changes a warehouse.

A job under construction is nearly always faulty, so all but `check` work on its sound part.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from eltmaestro_provider.designer.draft_checks import DraftVariable, check_draft, folder_faults, variables_of
from eltmaestro_provider.designer.draft_faults import DraftFault, FaultPlacer
from eltmaestro_provider.designer.draft_job import DraftJob
from eltmaestro_provider.designer.draft_work import WhileAwaited, in_turn
from eltmaestro_provider.designer.folder import Draft, InFolder
from eltmaestro_provider.elements.fields import body_field
from eltmaestro_provider.elements.kinds import Holds
from eltmaestro_provider.elements.node import descendants
from eltmaestro_provider.errors import EltError, collected, suggest
from eltmaestro_provider.job.checks import Findings
from eltmaestro_provider.job.model import Job, StepPath
from eltmaestro_provider.job.sound_part import SoundPart
from eltmaestro_provider.job.tables.task_tree import tasks_of
from eltmaestro_provider.run.host import Host
from eltmaestro_provider.run.mapping import JobMapper, Unreachable
from eltmaestro_provider.run.preview import Preview
from eltmaestro_provider.run.step_preview import first_rows, step_query
from eltmaestro_provider.run.tasks.execution import masking_errors
from eltmaestro_provider.steps.base.registry import all_steps
from eltmaestro_provider.steps.base.row_step import RowStep
from eltmaestro_provider.steps.base.step import Step
from eltmaestro_provider.steps.for_each import ForEach
from eltmaestro_provider.steps.set_variable import SetVariable, VariableSource
from eltmaestro_provider.ui.diagram import Diagram, diagram_of
from eltmaestro_provider.windows.names import OVERRIDABLE

MAX_ROWS = 1000
LONGEST_CELL = 500
# A cell is masked before it is cut, with enough of its rest to show a secret that the cut would split.
_MASKED_LENGTH = 2 * LONGEST_CELL

router = APIRouter()


class DraftStep(Draft):
    step: str
    now: str | None = None
    conf: dict[str, str] = Field(default_factory=dict)


class RowsWanted(DraftStep):
    limit: int


@dataclass(frozen=True)
class StepColumn:
    name: str
    type: str


@dataclass
class CheckResult:
    faults: list[DraftFault] = field(default_factory=list)
    graph: Diagram | None = None
    variables: list[DraftVariable] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MappingResult:
    faults: list[DraftFault]
    columns: dict[str, list[StepColumn]]


@dataclass(frozen=True)
class PreviewedRows:
    columns: list[StepColumn]
    rows: list[list[str | None]]
    has_more: bool


@dataclass(frozen=True)
class PreviewedSql:
    text: str
    language: Literal["sql", "shell"]


@router.post("/check")
def check(given: Draft, folder: InFolder, cancellation: WhileAwaited) -> CheckResult:
    draft, result, findings = DraftJob(folder, given, cancellation), CheckResult(), Findings(None, (), ())
    found: list[EltError] = []
    with in_turn(("check", draft.path), cancellation):
        with collected(found), masking_errors(draft.secrets):
            findings = check_draft(draft)
            result.graph = diagram_of(findings.job) if findings.job else None
        cancellation.check()
        with collected([]), masking_errors(draft.secrets):  # What keeps these from being known is among the faults.
            job = findings.job or draft.part.job
            found += folder_faults(draft, findings, job)
            result.variables = variables_of(draft, job)
            result.overrides = [name for name in OVERRIDABLE if name in tasks_of(job).uses(()).names]
        result.faults = FaultPlacer(draft, findings.job).placed((*findings.faults, *findings.cautions, *found))
    return result


@router.post("/mapping")
def mapping(given: Draft, folder: InFolder, cancellation: WhileAwaited) -> MappingResult:
    draft = DraftJob(folder, given, cancellation)
    with in_turn(("mapping", draft.path), cancellation), suppress(EltError), masking_errors(draft.secrets):
        return _mapped(draft)
    return MappingResult([], {})  # The job cannot be read at all, and `check` says why.


def _mapped(draft: DraftJob) -> MappingResult:
    part, placer = draft.part, FaultPlacer(draft, draft.part.job)
    found: list[EltError] = []
    columns = {}
    with collected(found), masking_errors(draft.secrets), draft.preview(part.top.job) as (host, preview):
        with JobMapper(host, preview, draft.cancellation, _left_out_actions(part.top)) as mapper:
            mapper.map_tasks()
            mapper.map_other_steps(part.path)
        findings = mapper.mapping.findings
        found += (each for each in findings if not part.path or isinstance(each, Unreachable) or placer.is_own(each))
        for path, described in mapper.mapping.columns.items():
            if path[:-1] == part.path:
                columns[path[-1]] = [StepColumn(draft.secrets.mask(each.name), each.type) for each in described]
    checked = {fault.cause for fault in part.top.faults}
    fresh = Findings.of(None, [each for each in found if each.cause not in checked])
    return MappingResult(placer.placed((*fresh.faults, *fresh.cautions)), columns)


def _left_out_actions(part: SoundPart) -> list[str]:
    """Return the texts of the actions that are left out. Any table that they name may exist when they are mended."""
    row_tags = {tag for tag, step in all_steps().items() if issubclass(step, RowStep)}
    actions = (missing.node for missing in part.left_out.values() if missing.node.tag not in row_tags)
    nodes = (node for action in actions for node in descendants(action))
    return [text for node in nodes for text in (node.text, node.attributes.get("table", "")) if text]


@router.post("/preview/rows")
def preview_rows(given: RowsWanted, folder: InFolder, cancellation: WhileAwaited) -> PreviewedRows:
    if not 1 <= given.limit <= MAX_ROWS:
        raise EltError(f"a preview cannot show {given.limit} rows", f"ask for 1 to {MAX_ROWS:,}")
    draft = DraftJob(folder, given, cancellation)

    @cache
    def cell(text: str) -> str:
        masked = draft.secrets.mask(text)
        return masked[:LONGEST_CELL] + "…" if len(masked) > LONGEST_CELL or len(text) == _MASKED_LENGTH else masked

    with _previewing(draft, given) as (host, preview, path):
        first = first_rows(host, preview, ".".join(path), given.limit, cancellation)
        rows = []
        for row in first.rows:
            cancellation.check()
            rows.append([text and cell(text[:_MASKED_LENGTH]) for text in row])
    return PreviewedRows([StepColumn(cell(each.name), each.type) for each in first.columns], rows, first.has_more)


@router.post("/preview/sql")
def preview_sql(given: DraftStep, folder: InFolder, cancellation: WhileAwaited) -> PreviewedSql:
    draft = DraftJob(folder, given, cancellation)
    with _previewing(draft, given) as (host, preview, path):
        step = _steps_of(preview.tasks.top)[path]
        if isinstance(step, RowStep):
            return PreviewedSql(draft.secrets.mask(step_query(host, preview, ".".join(path), cancellation)), "sql")
        if _is_command(step):
            return PreviewedSql(draft.secrets.mask(preview.script(path, comment="#")), "shell")
        return PreviewedSql(draft.secrets.mask(preview.script(path)), "sql")


@contextmanager
def _previewing(draft: DraftJob, given: DraftStep) -> Iterator[tuple[Host, Preview, StepPath]]:
    """Give the path of the wanted step, in a preview of the sound part. Word any error for the page."""
    try:
        with masking_errors(draft.secrets):
            part = draft.part
            path = (*part.path, *given.step.split("."))
            part.top.require(path, len(part.path))
            if path not in _steps_of(part.top.job):
                known = map(".".join, _steps_of(part.job))
                raise EltError(f"the job has no step {given.step[:200]}", suggest(given.step, known))
            draft.cancellation.check()
            with draft.preview(part.top.job, given.now, given.conf) as (host, preview):
                yield host, preview, path
    except EltError as error:
        raise FaultPlacer(draft, None).refusal(error) from None


def _steps_of(top: Job) -> dict[StepPath, Step]:
    return {(*path, step.id): step for path, job in top.tree() for step in job.steps}


def _is_command(step: Step) -> bool:
    if isinstance(step, SetVariable):
        return step.type is VariableSource.SHELL
    text = body_field(type(step.work if isinstance(step, ForEach) else step))
    return text is not None and text.kind.holds is Holds.SHELL
