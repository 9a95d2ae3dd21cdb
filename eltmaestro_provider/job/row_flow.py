"""Following windowed rows from task to task, to find loads that would double or lose them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from zoneinfo import ZoneInfo

from eltmaestro_provider.errors import EltError, collected
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.plan import Task
from eltmaestro_provider.job.stand_ins import stand_in_context, stand_in_resolver
from eltmaestro_provider.platforms.platform import TableName
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.steps.base.markers import MARKERS
from eltmaestro_provider.steps.base.writes import Effect, Write, may_be_same
from eltmaestro_provider.windows.compute import Times, compute_windows, narrowing, reach_of
from eltmaestro_provider.windows.cycles import CycleType

_EMPTIES = (Effect.REPLACE, Effect.CLEAR)


class RowFlow:
    """Everything is worked out on demand, since it takes a parse of the SQL."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._resolver = stand_in_resolver(job)
        self.writes = cache(self._writes)
        self._rendered = cache(self._render)

    def _context(self, task: Task) -> StepContext:
        return stand_in_context(self.job, self._resolver, task.sources).for_step(task.step)

    def _writes(self, task_id: str) -> list[Write]:
        task = self.job.plan.tasks[task_id]
        with collected([]):  # The step's own check reports it.
            return list(task.step.writes(self._context(task)))
        return []

    def _render(self, task_id: str) -> tuple[str, frozenset[str]]:
        task = self.job.plan.tasks[task_id]
        context = self._context(task)
        with collected([]):
            return task.step.render(context), frozenset(context.resolver.used)
        return "", frozenset()

    def uses(self, task: Task) -> frozenset[str]:
        """The variables that the task uses."""
        return self._rendered(task.id)[1]

    def mentions(self, task: Task, table: TableName) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(table.name)}(?!\w)", self._rendered(task.id)[0], re.IGNORECASE))

    def chosen_by(self, task: Task) -> frozenset[str]:
        """The window and watermark variables that choose the rows which the task writes."""
        return frozenset().union(*(chosen_by for writer, _, chosen_by in self.windowed_writes if writer is task))

    @cached_property
    def _by_table(self) -> dict[str, list[Write]]:
        by_table = defaultdict(list)
        for task in self.job.plan.tasks.values():
            for write in self.writes(task.id) if task.enabled else ():
                by_table[write.table.name.casefold()].append(write)
        return by_table

    def _is_done_to(self, table: TableName, *effects: Effect) -> bool:
        others = self._by_table.get(table.name.casefold(), ())
        return any(other.effect in effects and may_be_same(table, other.table) for other in others)

    def appends_blindly(self, task: Task) -> bool:
        own = self.writes(task.id)
        return any(
            write.effect is Effect.APPEND
            and not any(o.effect in (*_EMPTIES, Effect.PRUNE) and may_be_same(write.table, o.table) for o in own)
            and not self._is_done_to(write.table, *_EMPTIES)
            for write in own
        )

    def suppliers(self, task: Task) -> list[Task]:
        """The earlier tasks that fill a staging table, one emptied on each run, which this task reads."""
        return [
            earlier
            for earlier in self.job.plan.before(task.id)
            if any(self._fills_stage(w) and self.mentions(task, w.table) for w in self.writes(earlier.id))
        ]

    def _fills_stage(self, write: Write) -> bool:
        adds_rows = write.effect in (Effect.APPEND, Effect.MERGE)
        return write.effect is Effect.REPLACE or (adds_rows and self._is_done_to(write.table, *_EMPTIES))

    @cached_property
    def windowed_writes(self) -> list[tuple[Task, Write, frozenset[str]]]:
        """Each write of rows that a window chose, directly or on their way into a staging table."""
        found: list[tuple[Task, Write, frozenset[str]]] = []
        if all(self.uses(task).isdisjoint(MARKERS) for task in self.job.plan.tasks.values()):
            return found
        stages: dict[str, list[tuple[TableName, frozenset[str]]]] = defaultdict(list)
        for task in self.job.plan.tasks.values():
            for write in self.writes(task.id) if task.enabled else ():
                reading = write.reading()
                staged = (
                    variables
                    for table in reading.tables
                    for stage, variables in stages.get(table.name.casefold(), ())
                    if may_be_same(table, stage)
                )
                chosen_by = reading.chosen_by.union(*staged)
                if chosen_by:
                    found.append((task, write, chosen_by))
                if (chosen_by or write.window) and self._fills_stage(write):
                    stages[write.table.name.casefold()].append((write.table, chosen_by.union(write.window or ())))
        return found

    def final_overwrites(self) -> Iterator[tuple[Task, Write, frozenset[str]]]:
        """Targets that hold only the run's window, and that no later step reads."""
        for task, write, chosen_by in self.windowed_writes:
            is_target = write.effect is Effect.REPLACE and task.sources
            if is_target and not any(self.mentions(later, write.table) for later in self.job.plan.later(task.id)):
                yield task, write, chosen_by

    def faults(self) -> Iterator[EltError]:
        for _, write, chosen_by in self.windowed_writes:
            is_cleared = self._is_done_to(write.table, *_EMPTIES, Effect.PRUNE)
            if write.effect is Effect.APPEND and not (write.allows_duplicates or is_cleared):
                yield EltError(
                    f"rows chosen by ${min(chosen_by)} are appended to {write.table} without keys, and a window comes "
                    "again after a failure, so they could load twice",
                    'add keys, use mode="window" or delete the window first; or say duplicates="allow"',
                    write.where,
                )
            if write.window is None:
                continue
            start, end = write.window
            for name in {n for times in self._samples for n in narrowing(chosen_by, times, times[start], times[end])}:
                yield EltError(
                    f"the input is filtered by ${name}, which is narrower than the window that the target replaces, "
                    "so rows would be lost",
                    f"filter by ${start} and ${end}, or not at all",
                    write.where,
                )

    @cached_property
    def _samples(self) -> list[Times]:
        """The windows of runs at all hours of a year, under the job's own cycle."""
        cycle = self.job.site.cycles.cycle(self.job.cycle or CycleType())
        samples: list[Times] = []
        last = None
        for number in range(32):
            clock = datetime(2001, 1, 1, tzinfo=UTC) + number * timedelta(days=13, hours=7, minutes=23, seconds=11)
            reach = reach_of(clock, ZoneInfo("UTC"), cycle, last)
            samples.append(compute_windows(reach, last, last))
            last = reach
        return samples
