"""Following windowed rows from task to task, to find loads that would double or lose them."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from zoneinfo import ZoneInfo

from eltmaestro_provider.errors import EltError, collected
from eltmaestro_provider.job.model import Job, StepPath
from eltmaestro_provider.job.plan import Task
from eltmaestro_provider.job.stand_ins import stand_in_context, stand_in_resolver
from eltmaestro_provider.platforms.platform import TableName
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.steps.base.markers import MARKERS
from eltmaestro_provider.steps.base.writes import Effect, Write, may_be_same
from eltmaestro_provider.variables.scope import Usage
from eltmaestro_provider.windows.compute import Times, compute_windows, narrowing, reach_of
from eltmaestro_provider.windows.cycles import CycleType
from eltmaestro_provider.windows.names import ENDS
from eltmaestro_provider.windows.walltime import EPOCH

_EMPTIES = (Effect.REPLACE, Effect.CLEAR)


class RowFlow:
    """Tasks are named by their paths from the top job, and a job step stands for all the tasks under it.

    Everything is worked out on demand, since it takes a parse of the SQL.
    """

    def __init__(self, top: Job) -> None:
        self.top = top
        self._resolver = cache(lambda path: stand_in_resolver(top.descendant(path)))
        self._own_writes = cache(self._find_writes)
        self._rendered = cache(self._render)

    def task(self, path: StepPath) -> Task:
        return self.top.descendant(path[:-1]).plan.tasks[path[-1]]

    def leaves(self, path: StepPath = (), *, enabled: bool = False) -> Iterator[StepPath]:
        """The tasks at or under the path that are no job steps, each after those that it waits for."""
        if path and enabled and not self.task(path).enabled:
            return
        if path and path[-1] not in self.top.descendant(path[:-1]).children:
            yield path
            return
        for task_id in self.top.descendant(path).plan.tasks:
            yield from self.leaves((*path, task_id), enabled=enabled)

    def _context(self, path: StepPath) -> StepContext:
        job, task = self.top.descendant(path[:-1]), self.task(path)
        return stand_in_context(job, self._resolver(path[:-1]), task.sources).for_step(task.step)

    def _find_writes(self, leaf: StepPath) -> list[Write]:
        with collected([]):  # The step's own check reports it.
            return list(self.task(leaf).step.writes(self._context(leaf)))
        return []

    def _writes(self, path: StepPath, *, enabled: bool = False) -> list[Write]:
        return [write for leaf in self.leaves(path, enabled=enabled) for write in self._own_writes(leaf)]

    def _render(self, leaf: StepPath) -> tuple[str, Usage]:
        context = self._context(leaf)
        with collected([]):
            return self.task(leaf).step.resolved(context).render(context), context.resolver.used
        return "", context.resolver.used

    def uses(self, path: StepPath) -> Usage:
        usage = Usage()
        for leaf in self.leaves(path):
            usage.add(self._rendered(leaf)[1])
        return usage

    def history_key(self, path: StepPath) -> str:
        """Keeps a child's history apart for each set of its parents' variables that it uses."""
        inherited = sorted(self.uses(path).inherited) if self.top.children else []
        return hashlib.sha256(json.dumps(inherited).encode()).hexdigest() if inherited else ""

    def _mentions(self, path: StepPath, table: TableName) -> bool:
        word = re.compile(rf"(?<!\w){re.escape(table.name)}(?!\w)", re.IGNORECASE)
        return any(word.search(self._rendered(leaf)[0]) for leaf in self.leaves(path))

    def chosen_by(self, leaf: StepPath) -> frozenset[str]:
        """The window and watermark variables that choose the rows which the task writes."""
        return frozenset().union(*(chosen_by for writer, _, chosen_by in self.windowed_writes if writer == leaf))

    @cached_property
    def _by_table(self) -> dict[str, list[Write]]:
        by_table = defaultdict(list)
        for write in self._writes((), enabled=True):
            by_table[write.table.name.casefold()].append(write)
        return by_table

    def _is_done_to(self, table: TableName, *effects: Effect) -> bool:
        others = self._by_table.get(table.name.casefold(), ())
        return any(other.effect in effects and may_be_same(table, other.table) for other in others)

    def appends_blindly(self, leaf: StepPath) -> bool:
        own = self._own_writes(leaf)
        return any(
            write.effect is Effect.APPEND
            and not any(o.effect in (*_EMPTIES, Effect.PRUNE) and may_be_same(write.table, o.table) for o in own)
            for write in own
        )

    def suppliers(self, path: StepPath) -> list[str]:
        """The earlier tasks of its job that fill a staging table, one emptied on each run, which this task reads."""
        job_path = path[:-1]
        return [
            earlier.id
            for earlier in self.top.descendant(job_path).plan.before(path[-1])
            if any(
                self._fills_stage(w) and self._mentions(path, w.table) for w in self._writes((*job_path, earlier.id))
            )
        ]

    def emptiers(self, leaf: StepPath, depth: int) -> list[str]:
        """The earlier tasks, in the job at this depth of the path, that delete from a table the task writes."""
        job_path, tables = leaf[:depth], [write.table for write in self._own_writes(leaf)]
        return [
            earlier.id
            for earlier in self.top.descendant(job_path).plan.before(leaf[depth])
            for write in self._writes((*job_path, earlier.id), enabled=True)
            if write.effect in (*_EMPTIES, Effect.PRUNE) and any(may_be_same(write.table, table) for table in tables)
        ]

    def _fills_stage(self, write: Write) -> bool:
        adds_rows = write.effect in (Effect.APPEND, Effect.MERGE)
        return write.effect is Effect.REPLACE or (adds_rows and self._is_done_to(write.table, *_EMPTIES))

    @cached_property
    def windowed_writes(self) -> list[tuple[StepPath, Write, frozenset[str]]]:
        """Each write of rows that a window chose, directly or on their way into a staging table."""
        found: list[tuple[StepPath, Write, frozenset[str]]] = []
        if self.uses(()).names.isdisjoint(MARKERS):
            return found
        stages: dict[str, list[tuple[TableName, frozenset[str]]]] = defaultdict(list)
        for leaf in self.leaves(enabled=True):
            for write in self._own_writes(leaf):
                reading = write.reading()
                staged = (
                    variables
                    for table in reading.tables
                    for stage, variables in stages.get(table.name.casefold(), ())
                    if may_be_same(table, stage)
                )
                chosen_by = reading.chosen_by.union(*staged)
                if chosen_by:
                    found.append((leaf, write, chosen_by))
                if (chosen_by or write.window) and self._fills_stage(write):
                    stages[write.table.name.casefold()].append((write.table, chosen_by.union(write.window or ())))
        return found

    def final_overwrites(self) -> Iterator[tuple[StepPath, Write, frozenset[str]]]:
        """Targets that hold only the run's window, and that no later step reads."""
        for leaf, write, chosen_by in self.windowed_writes:
            is_target = write.effect is Effect.REPLACE and self.task(leaf).sources
            if is_target and not any(self._mentions(later, write.table) for later in self._later(leaf)):
                yield leaf, write, chosen_by

    def _later(self, path: StepPath) -> Iterator[StepPath]:
        for depth, task_id in enumerate(path):
            yield from ((*path[:depth], task.id) for task in self.top.descendant(path[:depth]).plan.later(task_id))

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
            if write.needs_all_rows:
                yield EltError(
                    f'the input is only what ${min(chosen_by)} chose, so deletes="close" would close all other keys',
                    "use deleteWhen, or give the step every row",
                    write.where,
                )
            if write.replaces_by_key or write.window:
                yield from self._partial_sums(write)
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

    def _partial_sums(self, write: Write) -> Iterator[EltError]:
        for name, period in write.reading().partial_sums:
            if name in ENDS or (period is None and write.window):
                continue  # A sum that an END cuts short is made whole by the next run.
            if period is None or any(
                name in times and period.floor(times[name]) != times[name] > EPOCH for times in self._samples
            ):
                yield EltError(
                    f"the sums cover only the rows that ${name} chose, and would replace whole ones in {write.table}",
                    "aggregate all rows, and name the step with the new ones in changed=",
                    write.where,
                )

    @cached_property
    def _samples(self) -> list[Times]:
        """The windows of runs at all hours of a year, under the job's own cycle."""
        cycle = self.top.site.cycles.cycle(self.top.cycle or CycleType())
        samples: list[Times] = []
        last = None
        for number in range(32):
            clock = datetime(2001, 1, 1, tzinfo=UTC) + number * timedelta(days=13, hours=7, minutes=23, seconds=11)
            reach = reach_of(clock, ZoneInfo("UTC"), cycle, last)
            samples.append(compute_windows(reach, last, last))
            last = reach
        return samples
