"""The routes that start and stop a job's run, and that report on its latest one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Depends, FastAPI, Request
from pydantic import Field

from eltmaestro_provider.designer.folder import ChangedOnDisk, InFolder, JobPath, revision_of
from eltmaestro_provider.designer.job_names import names_of_file
from eltmaestro_provider.designer.run_process import RunProcesses
from eltmaestro_provider.designer.run_view import RebuiltRuns, RunView, latest_view
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.ui.step_report import StepReport, step_report


class StartRequest(JobPath):
    revision: str
    now: str | None = None
    conf: dict[str, str] = Field(default_factory=dict)


class LatestRequest(JobPath):
    log_id: str = ""
    next_line: int = Field(0, ge=0)


class ReportRequest(JobPath):
    run: int
    key: str
    task: str | None = None


@dataclass(frozen=True)
class _DesignerRuns:
    processes: RunProcesses = field(default_factory=RunProcesses)
    rebuilt: RebuiltRuns = field(default_factory=RebuiltRuns)


_BY_APP: WeakKeyDictionary[FastAPI, _DesignerRuns] = WeakKeyDictionary()


def _runs_of(request: Request) -> _DesignerRuns:
    return _BY_APP.setdefault(request.app, _DesignerRuns())


@asynccontextmanager
async def _stopping_runs_at_end(app: FastAPI) -> AsyncIterator[None]:
    runs = _BY_APP.setdefault(app, _DesignerRuns())
    try:
        yield
    finally:
        await asyncio.to_thread(runs.processes.close)


WithRuns = Annotated[_DesignerRuns, Depends(_runs_of)]
router = APIRouter(prefix="/runs", lifespan=_stopping_runs_at_end)


@router.post("/start")
def start_run(job: StartRequest, folder: InFolder, runs: WithRuns) -> None:
    path = folder.job_path(job.path)
    content = folder.read_if_present(job.path)
    if content is None or revision_of(content) != job.revision:
        raise ChangedOnDisk(f"{job.path} has changed on disk", "open it again, or save over it, before you run it")
    runs.processes.start(path, content, names_of_file(folder, job.path), job.now, job.conf)


@router.post("/stop")
def stop_run(job: JobPath, folder: InFolder, runs: WithRuns) -> None:
    """The run may have just ended by itself, so it is no error if there is none to stop."""
    path = folder.job_path(job.path)
    if process := runs.processes.find(path, names_of_file(folder, job.path)):
        process.stop()


@router.post("/latest")
def latest_run(job: LatestRequest, folder: InFolder, runs: WithRuns) -> RunView:
    path = folder.job_path(job.path)
    names = names_of_file(folder, job.path)
    process = runs.processes.find(path, names)
    view, is_own = latest_view(path.parent, names, process, runs.rebuilt)
    if process is None or not is_own:
        return view
    lines, next_line = process.log.since(job.next_line if job.log_id == process.log.id else 0)
    return replace(view, log=lines, log_id=process.log.id, next_line=next_line)


@router.post("/step")
def report_step(wanted: ReportRequest, folder: InFolder, runs: WithRuns) -> StepReport:
    path = folder.job_path(wanted.path)
    names = names_of_file(folder, wanted.path)
    # The job's name may have been edited since its live run began.
    if (process := runs.processes.find(path, names)) and process.is_live:
        names = (*names, *process.names)
    with read_ledger(read_site()) as ledger:
        if (run := ledger.run_numbered(ledger.job_ids(names), str(wanted.run))) is None:
            raise EltError(f"the job in {wanted.path} has no run {wanted.run}", "`eltmaestro history` lists its runs")
        call = runs.rebuilt.call_of(ledger, run, path.parent)
        return step_report(ledger, call.job, call, wanted.key, wanted.task, with_definition=True)
