"""These routes give the canvas and its panel their JSON, under the same rights as the pages around them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fastapi import APIRouter, HTTPException

from eltmaestro_provider.job.model import Job
from eltmaestro_provider.project.layout_file import Positions, read_positions
from eltmaestro_provider.run.call import Call
from eltmaestro_provider.state.ledger.records import Status
from eltmaestro_provider.ui.access import Subject, require, subject_of
from eltmaestro_provider.ui.diagram import Diagram, diagram_of, diagram_of_changes
from eltmaestro_provider.ui.metadata import is_unfinished, logs_of
from eltmaestro_provider.ui.responses import QueryText, RunNumber, ToDag, airflow_address
from eltmaestro_provider.ui.step_report import LoggedTask, StepReport, logged_task, step_report

_MOST_LOGS = 200

router = APIRouter()


@dataclass(frozen=True)
class PlacedDiagram:
    graph: Diagram
    positions: Positions


@dataclass(frozen=True)
class LogLink:
    title: str
    source: str
    """The browser reads the log from Airflow's API at this address, so Airflow checks the right to it."""
    page: str


@dataclass(frozen=True)
class StepPanel:
    report: StepReport
    logs: list[LogLink]
    no_log: str
    """This says why there is no log, if the step has run and has none."""
    zone: str


@router.get("/dags/{dag_id}/graph")
def graph(access: ToDag, run: RunNumber = None) -> PlacedDiagram:
    with subject_of(access) as subject:
        job, call = _job_and_call(subject, run)
        shown = call.run if call else None
        # A loop's items are values from the warehouse, which only a reader of the DAG's tasks may see.
        drawn = diagram_of(job, subject.ledger, shown, with_items=subject.sees_tasks_of(shown))
        return PlacedDiagram(drawn, _positions(subject, job.name))


@router.get("/dags/{dag_id}/changes/graph")
def graph_of_changes(access: ToDag, old: QueryText, new: QueryText) -> PlacedDiagram:
    require(access.sees_code)
    with subject_of(access) as subject:
        drawn = diagram_of_changes(subject.version(old)[1], subject.version(new)[1])
        # A removed step has no position, and would land on top of another.
        is_placed = all(step.change != "removed" for step in drawn.steps)
        return PlacedDiagram(drawn, _positions(subject, subject.dag.id) if is_placed else {})


@router.get("/dags/{dag_id}/step")
def step(access: ToDag, id: QueryText, run: RunNumber = None, task: QueryText = "") -> StepPanel:
    """`task` chooses among the tasks that the step is compiled into, or among a loop's items."""
    require(access.sees_tasks)
    with subject_of(access) as subject:
        job, call = _job_and_call(subject, run)
        require(subject.sees_tasks_of(call.run if call else None))
        report = step_report(subject.ledger, job, call, id, task or None, with_definition=access.sees_code)
        logged = logged_task(subject.ledger, call, id, task or None)
    logs, no_log = _log_links(logged) if logged else [], ""
    if call and report.task and not logs:
        is_in_airflow = call.run.owner.dag_id
        no_log = "Airflow has no log of this step." if is_in_airflow else "A command-line run logs to its terminal."
    return StepPanel(report, logs, no_log, job.zone.key)


def _job_and_call(subject: Subject, run_id: int | None) -> tuple[Job, Call | None]:
    run = subject.run(run_id) if run_id else None
    if run is None or not run.began:
        if subject.job is None:
            raise HTTPException(404, "The job's steps will show once it has run.")
        return subject.job, None
    call, owner = subject.stored_jobs.call_of(run), run.owner
    # A DAG run that a person marks as failed never reaches the task that would end its run in the ledger.
    if run.status is Status.RUNNING and owner.dag_id and not is_unfinished(owner.dag_id, owner.dag_run_id or ""):
        call = replace(call, run=replace(run, status=Status.TERMINATED))
    return call.job, call


def _positions(subject: Subject, job_name: str) -> Positions:
    members = (job for _, job in (subject.from_file.tree() if subject.from_file else ()) if job.name == job_name)
    return next((read_positions(job.files.folder / job.file) for job in members), {})


def _log_links(logged: LoggedTask) -> list[LogLink]:
    dag_id, run_id = logged.owner.dag_id, logged.owner.dag_run_id
    links = []
    for log in logs_of(logged.owner, logged.path, logged.map_index)[:_MOST_LOGS] if dag_id else ():
        number = logged.try_number or log.try_number
        of_task = ("api", "v2", "dags", dag_id, "dagRuns", run_id, "taskInstances", log.task_id)
        source = airflow_address(*of_task, "logs", number, map_index=str(log.map_index), full_content="true")
        mapped = ("mapped", log.map_index) if log.map_index >= 0 else ()
        page = airflow_address("dags", dag_id, "runs", run_id, "tasks", log.task_id, *mapped, try_number=number)
        links.append(LogLink(f"{log.task_id}{f' #{log.map_index}' if mapped else ''}, try {number}", source, page))
    return links
