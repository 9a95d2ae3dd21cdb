"""These routes preview a step's rows and its SQL, in the sound part of a draft. Neither changes a warehouse."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from eltmaestro_provider.designer.drafts import DraftJob, WhileAwaited
from eltmaestro_provider.designer.faults import FaultPlacer
from eltmaestro_provider.designer.folder import Draft, InFolder
from eltmaestro_provider.elements.fields import body_field
from eltmaestro_provider.elements.kinds import Holds
from eltmaestro_provider.errors import EltError, suggest
from eltmaestro_provider.job.model import Job, StepPath
from eltmaestro_provider.run.host import Host
from eltmaestro_provider.run.preview import Preview
from eltmaestro_provider.run.step_preview import first_rows, step_query
from eltmaestro_provider.run.tasks.execution import masking_errors
from eltmaestro_provider.steps.base.row_step import RowStep
from eltmaestro_provider.steps.base.step import Step
from eltmaestro_provider.steps.for_each import ForEach
from eltmaestro_provider.steps.set_variable import SetVariable, VariableSource
from eltmaestro_provider.ui.step_report import ReportedColumn

MAX_ROWS = 1000
LONGEST_CELL = 500
# A cell is masked before it is cut, with enough of its rest to show a secret that the cut would split.
_MASKED_LENGTH = 2 * LONGEST_CELL

router = APIRouter(prefix="/preview")


class DraftStep(Draft):
    step: str
    now: str | None = None
    conf: dict[str, str] = Field(default_factory=dict)


class RowsWanted(DraftStep):
    limit: int


@dataclass(frozen=True)
class PreviewedRows:
    columns: list[ReportedColumn]
    rows: list[list[str | None]]
    has_more: bool
    note: str


@dataclass(frozen=True)
class PreviewedSql:
    text: str
    language: Literal["sql", "shell"]


@router.post("/rows")
def preview_rows(given: RowsWanted, folder: InFolder, cancellation: WhileAwaited) -> PreviewedRows:
    if not 1 <= given.limit <= MAX_ROWS:
        raise EltError(f"a preview cannot show {given.limit} rows", f"ask for 1 to {MAX_ROWS:,}")
    draft = DraftJob(folder, given, cancellation)

    @cache
    def cell(text: str) -> str:
        masked = draft.shown(text)
        return masked[:LONGEST_CELL] + "…" if len(masked) > LONGEST_CELL or len(text) == _MASKED_LENGTH else masked

    with _previewing(draft, given) as (host, preview, path):
        first = first_rows(host, preview, ".".join(path), given.limit, cancellation)
        rows = []
        for row in first.rows:
            cancellation.check()
            rows.append([text and cell(text[:_MASKED_LENGTH]) for text in row])
    columns = [ReportedColumn(cell(each.name), cell(each.type)) for each in first.columns]
    return PreviewedRows(columns, rows, first.has_more, draft.shown(first.note))


@router.post("/sql")
def preview_sql(given: DraftStep, folder: InFolder, cancellation: WhileAwaited) -> PreviewedSql:
    draft = DraftJob(folder, given, cancellation)
    with _previewing(draft, given) as (host, preview, path):
        step = _steps_of(preview.tasks.top)[path]
        if isinstance(step, RowStep):
            return PreviewedSql(draft.shown(step_query(host, preview, ".".join(path), cancellation)), "sql")
        if _is_command(step):
            return PreviewedSql(draft.shown(preview.script(path, comment="#")), "shell")
        return PreviewedSql(draft.shown(preview.script(path)), "sql")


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
