"""Step scope: a task that has missed runs reads from its own last success."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.plan import Task
from eltmaestro_provider.ledger.reader import Reader
from eltmaestro_provider.ledger.records import Frozen, StepSuccess
from eltmaestro_provider.runtime.freezing import job_ids
from eltmaestro_provider.windows.compute import earlier_starts
from eltmaestro_provider.windows.walltime import format_time


@dataclass(frozen=True)
class StepScope:
    starts: dict[str, datetime] = field(default_factory=dict)
    suppressed: bool = False
    note: str = ""


def own_last_success(ledger: Reader, job: Job, task: Task, frozen: Frozen) -> StepSuccess | None:
    return ledger.last_step_success(job_ids(ledger, job), (task.id, *task.step.formerly), "", frozen.clock)


def step_scope(job: Job, task: Task, frozen: Frozen, last: StepSuccess | None, lost: str | None = None) -> StepScope:
    """`lost` says why the last success no longer holds."""
    # A failure handler never runs in a counted run. It speaks of the run's window, not of all time.
    if task.id in job.plan.handlers:
        return StepScope()
    reach = last.reach if last and not lost else None
    starts = earlier_starts(frozen.windows.computed, reach, frozen.reach.zone)
    if not starts:
        return StepScope()
    if frozen.windows.history_overridden:
        return StepScope(
            suppressed=True,
            note="Step scope suppressed: run-history variables were overridden, so the step catches up in a later run",
        )
    if reach:
        return StepScope(starts, note=f"Step scope: reading from its last success, at {format_time(reach.clock)}")
    return StepScope(starts, note=f"Step scope: reading from the epoch, since {lost or 'the step has no success yet'}")
