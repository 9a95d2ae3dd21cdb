"""Builds a job's DAG, with its schedule, alerts, documentation and trigger form. `tasks` adds the tasks."""

from __future__ import annotations

import re
import textwrap
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote

# Airflow exports the names for deadlines, but its stub file lacks them.
from airflow.sdk import DAG, Asset, AsyncCallback, CronTriggerTimetable, DeadlineAlert, DeadlineReference, Param  # type: ignore[attr-defined]

from eltmaestro_provider.dags.tasks import TaskBuilder, add_begin_and_end, end_after, refusals_at, with_inferred_order
from eltmaestro_provider.elements.variable_name import CYCLE_OVERRIDE, DRY_RUN
from eltmaestro_provider.errors import EltError, collected
from eltmaestro_provider.hooks.alerts import route_of
from eltmaestro_provider.hooks.callbacks import on_dag_failure, on_deadline
from eltmaestro_provider.job.checks import Findings
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.scheduling import awaited_assets, cron_of
from eltmaestro_provider.job.secrets import WrittenSecrets
from eltmaestro_provider.operators.run import BEGIN
from eltmaestro_provider.timetables.cycle import CycleTimetable
from eltmaestro_provider.windows import names
from eltmaestro_provider.windows.cycles import BUILT_IN_CYCLES, CONTINUOUS, DEFAULT_CYCLE

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# JSON Schema's own date-time format is unchecked in Airflow, or else refuses a time without a zone.
_TIMESTAMP = r"^\s*(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}([ Tt]+\d{1,2}[\d:.,+\- A-Za-z]*)?)?\s*$"
_RELOAD, _VARIABLES, _RUN, _OVERRIDES = "Reload a range", "Job variables", "This run", "Window overrides"
_COUNTS_IF_EARLIER = "The run still counts if this is at or before the computed value."
_NEVER_COUNTS = "The run will not count."
_LONGEST_TAG = 100


def build_dag(job: Job) -> DAG:
    head = job.head
    with refusals_at(job.where("schedule"), "correct the schedule"):
        schedule = _schedule(job)
    dag = DAG(
        dag_id=job.name,
        description=" ".join(head.description.split())[:2000] or None,
        doc_md=_documentation(job),
        tags=set(head.tags),
        schedule=schedule,
        start_date=datetime(1970, 1, 2, tzinfo=UTC),
        # After an outage, one run's window covers the whole gap.
        catchup=False,
        max_active_runs=1,
        dagrun_timeout=head.timeout,
    )
    frame, ordered = add_begin_and_end(dag, job), with_inferred_order(job)
    end_after(frame, TaskBuilder(dag, ordered).add_job(ordered, (), frame.first, dag.task_group))
    add_tags_form_and_alerts(dag, job)
    return dag


def with_dag_faults(findings: Findings) -> Findings:
    """Add to the findings whatever keeps Airflow from accepting a job that has no other fault."""
    errors: list[EltError] = []
    if findings.job and not findings.faults:
        with collected(errors):
            build_dag(findings.job)
    return Findings.of(findings.job, [*findings.cautions, *errors]) if errors else findings


def add_tags_form_and_alerts(dag: DAG, job: Job) -> None:
    """Call this once the DAG has all its tasks, since a task that came later would copy the form's params."""
    dag.tags |= {"eltmaestro", f"platform:{job.platform.code}", *([f"cycle:{job.cycle.code}"] if job.cycle else [])}
    # The list of jobs learns the former names from these, as it reads no job's file.
    dag.tags |= {tag for name in job.names[1:] if len(tag := f"formerly:{name}") <= _LONGEST_TAG}
    for name, param in _trigger_form(job).items():
        dag.params[name] = param
    given = dag.on_failure_callback or []
    dag.on_failure_callback = [*(given if isinstance(given, list) else [given]), partial(on_dag_failure, job, BEGIN)]
    dag.has_on_failure_callback = True
    deadlines = []
    for alert in job.head.alerts:
        if alert.after:
            callback = AsyncCallback(on_deadline, {"route": route_of(alert), "after": str(alert.after)})
            deadlines.append(DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, alert.after, callback))
    if deadlines:
        dag.deadline = deadlines


def _schedule(job: Job) -> Any:
    if cron := cron_of(job):
        return CronTriggerTimetable(cron.expression, timezone=job.zone.key)
    if uris := awaited_assets(job):
        return list(map(_awaited_asset, uris))
    if not (job.head.schedule and job.head.schedule.cycle and job.cycle):
        return None
    if job.cycle.code == CONTINUOUS:
        return "@continuous"
    lag = max(member.head.lag for _, member in job.tree())
    return CycleTimetable(job.cycle.code, day=job.cycle.day, timezone=job.zone.key, lag=lag, catalog=job.site.cycles)


def _awaited_asset(uri: str) -> Any:
    """Refer to another DAG's asset by URI. It may have a name, and declaring a second would deactivate one of them."""
    asset = Asset(uri)
    return asset if uri.startswith("eltmaestro://") else Asset.ref(uri=asset.uri)


def _documentation(job: Job) -> str:
    """Return the job's notes as Markdown that shows them as plain text, whatever Markdown or HTML they hold."""
    head = job.head
    cycle = job.cycle.code if job.cycle else DEFAULT_CYCLE
    facts = f"{job.platform.code} on {head.platform_id or 'the embedded database'}; cycle {cycle}; zone {job.zone.key}"
    sections = {
        "Comments": "\n\n".join(map(_escape_markdown, head.comments)),
        "Service notes": "\n\n".join(map(_escape_markdown, head.service_notes)),
        "Links": "\n".join(map(_markdown_link, head.service_urls)),
    }
    parts = [_escape_markdown(head.description), _escape_markdown(facts)]
    parts += [f"### {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(filter(None, parts))


def _escape_markdown(note: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", "\n".join(map(str.strip, textwrap.dedent(note).splitlines())))


def _markdown_link(url: str) -> str:
    text, is_web = _escape_markdown(url), re.match(r"https?://", url, re.IGNORECASE)
    return f"- [{text}]({quote(url, safe=':/?#@!$&*+,;=%')})" if is_web else f"- {text}"


def _trigger_form(job: Job) -> dict[str, Param]:
    """Return the fields of the trigger form. Each starts empty, which means that the run computes its value."""
    reload_from = "Every window starts here. The next run goes on as if this one had not run."
    reload_to = "Every window ends just before this; by default, where it would have."
    form = {
        names.RELOAD_FROM: _time_param("From", _RELOAD, reload_from),
        names.RELOAD_TO: _time_param("To", _RELOAD, reload_to),
    }
    secrets = WrittenSecrets.of(job)
    for variable in job.head.variables:
        is_secret = secrets.is_secret(variable.name, variable.text)
        default = "" if is_secret else f"By default: {variable.text[:200] or 'empty'}."
        description = " ".join(filter(None, (variable.description, default, "A run that changes it does not count.")))
        # If `type` lists several types, the form parses what is typed as JSON, and 1.10 arrives as 1.1.
        types = [{"type": kind} for kind in ("null", "string", "number", "boolean")]
        form[variable.name] = Param(None, description, anyOf=types, title=f"${variable.name}", section=_VARIABLES)
    dry_run = "Log the variables and statements in the first task, and change nothing."
    form[DRY_RUN] = Param(False, dry_run, type=["null", "boolean"], title="Dry run", section=_RUN)
    codes = [*BUILT_IN_CYCLES, *job.site.cycles.site_types]
    form[CYCLE_OVERRIDE] = Param(
        None, "For this run only.", type=["null", "string"], examples=codes, title="Cycle type", section=_RUN
    )
    for name in names.OVERRIDABLE:
        form[name] = _time_param(f"${name}", _OVERRIDES, _COUNTS_IF_EARLIER if name in names.STARTS else _NEVER_COUNTS)
    return form


def _time_param(title: str, section: str, description: str) -> Param:
    description += " As 2026-01-31 or 2026-01-31 18:00:00, in the job's zone."
    return Param(None, description, type=["null", "string"], pattern=_TIMESTAMP, title=title, section=section)
