"""Fixing a run's values: its clock, cycle, windows and overrides."""

from __future__ import annotations

import logging
from dataclasses import replace
from datetime import UTC, datetime

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.row_flow import RowFlow
from eltmaestro_provider.ledger.reader import Reader
from eltmaestro_provider.ledger.records import Frozen, Run
from eltmaestro_provider.runtime.override_file import file_overrides
from eltmaestro_provider.runtime.trigger import Trigger
from eltmaestro_provider.variables.secrets import is_secret_name
from eltmaestro_provider.windows import names
from eltmaestro_provider.windows.compute import Reach, compute_windows, reach_of
from eltmaestro_provider.windows.cycles import CycleType
from eltmaestro_provider.windows.overrides import Windows, apply_overrides
from eltmaestro_provider.windows.walltime import EPOCH, format_time, wall_time

log = logging.getLogger(__name__)


def job_ids(ledger: Reader, job: Job) -> list[int]:
    return [record.id for record in ledger.jobs_named(job.names)]


def reach_or_none(run: Run | None) -> Reach | None:
    return run.frozen.reach if run else None


def freeze(ledger: Reader, job: Job, clock: datetime, trigger: Trigger) -> Frozen:
    shown = format_time(wall_time(clock, job.zone))
    if clock > datetime.now(UTC):
        raise EltError(f"the clock, {shown}, is in the future", "a window may end only at a time that has passed")
    if clock <= EPOCH.replace(tzinfo=UTC):
        raise EltError(f"the clock, {shown}, is not after the epoch", "choose a time after 1970-01-01")
    records = ledger.jobs_named(job.names)
    ids = [record.id for record in records]
    cycle = trigger.cycle or job.cycle or next(filter(None, (record.cycle for record in records)), CycleType())
    as_batch = reach_or_none(ledger.last_success(ids, clock, as_batch=True))
    as_job = reach_or_none(ledger.last_success(ids, clock))
    reach = reach_of(clock, job.zone, job.site.cycles.cycle(cycle), as_batch, job.head.lag)
    windows = apply_overrides(compute_windows(reach, as_batch, as_job), trigger.times)
    variables = {name: None if is_secret_name(name) else text for name, text in trigger.variables.items()}
    return Frozen(clock, cycle, reach, windows, variables)


def with_override_file(frozen: Frozen, job: Job, *, consume: bool) -> Frozen:
    windows = frozen.windows
    entries = file_overrides(job, windows.times, windows.overrides, consume=consume)
    return replace(frozen, windows=replace(windows, overrides={**windows.overrides, **entries}))


def refuse_old_overwrite(ledger: Reader, job: Job, frozen: Frozen, only_task: str | None = None) -> None:
    """An old window must not replace a table that people read, as no later run would put the new one back."""
    latest = ledger.last_success(job_ids(ledger, job), before=None)
    is_replay = latest is not None and latest.frozen.clock > frozen.clock
    if not (is_replay or frozen.windows.reload):
        return
    moved = _moved(frozen.windows)
    for task, write, chosen_by in RowFlow(job).final_overwrites():
        if only_task in (None, task.id) and (is_replay or chosen_by & moved):
            raise EltError(
                f"this {'replay' if is_replay else 'reload'} would overwrite {write.table} with an old window",
                f'use mode="window" or "merge" for {task.id}, or disable the step for this run',
                write.where,
            )


def _moved(windows: Windows) -> set[str]:
    return {name for name, value in windows.overrides.items() if value != windows.computed[name]}


def log_overrides(frozen: Frozen) -> None:
    windows = frozen.windows
    if windows.reload:
        start, end = (format_time(windows.times[name]) for name in names.VALIDITY)
        log.warning("Reloading [%s, %s)", start, end)
    for name, value in windows.overrides.items():
        log.warning("$%s: computed [%s] -> using [%s]", name, format_time(windows.computed[name]), format_time(value))
    for name, text in frozen.variables.items():
        log.warning("$%s is set to [%s] for this run", name, "***" if text is None else text)
    if not frozen.may_count:
        log.warning("This run will not count as a success, so the next one covers its computed window")
