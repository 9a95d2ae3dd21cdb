"""From steps and arrows to tasks: each action is one, with the steps that feed it rows fused in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from eltmaestro_provider.errors import EltError, Faults, suggest
from eltmaestro_provider.steps.base.step import Action, RowStep, Step

MAX_STEPS = 5000
MAX_FUSED_DEPTH = 100
_RETRY_DELAY = timedelta(seconds=10)


@dataclass(frozen=True)
class Task:
    step: Action
    sources: Mapping[str, RowStep]
    after: tuple[str, ...]
    on_failure: tuple[str, ...]

    @property
    def id(self) -> str:
        return self.step.id

    @property
    def steps(self) -> tuple[Step, ...]:
        return (self.step, *self.sources.values())

    @property
    def waits_for(self) -> tuple[str, ...]:
        return (*self.after, *self.on_failure)

    @property
    def enabled(self) -> bool:
        return all(step.enabled for step in self.steps)

    @property
    def retry_delay(self) -> timedelta:
        delay: timedelta | None = self.setting("retry_delay")
        return _RETRY_DELAY if delay is None else delay

    def setting(self, name: str) -> Any:
        """The action's own setting or, failing that, one from a step fused into it."""
        return next(filter(None, (getattr(step, name) for step in self.steps)), getattr(self.step, name))


@dataclass(frozen=True)
class Plan:
    tasks: Mapping[str, Task]
    """Each after all that it waits for."""

    @cached_property
    def followers(self) -> dict[str, list[str]]:
        """The tasks that come directly after each task on a success arrow."""
        followers: dict[str, list[str]] = {task_id: [] for task_id in self.tasks}
        for task in self.tasks.values():
            for earlier in task.after:
                followers[earlier].append(task.id)
        return followers

    @cached_property
    def handlers(self) -> frozenset[str]:
        """The tasks that run only after a failure."""
        found: set[str] = set()
        for task in self.tasks.values():
            if task.on_failure or not found.isdisjoint(task.after):
                found.add(task.id)
        return frozenset(found)

    @cached_property
    def shared_sources(self) -> frozenset[str]:
        """The steps that give rows to more than one task."""
        takers = Counter(step_id for task in self.tasks.values() for step_id in task.sources)
        return frozenset(step_id for step_id, count in takers.items() if count > 1)

    def before(self, task_id: str) -> list[Task]:
        return self._in_order(_reachable(task_id, lambda other: self.tasks[other].waits_for))

    def later(self, task_id: str) -> list[Task]:
        return self._in_order(_reachable(task_id, self.followers.__getitem__))

    def _in_order(self, task_ids: set[str]) -> list[Task]:
        return [task for task in self.tasks.values() if task.id in task_ids] if task_ids else []


def _reachable(start: str, neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        fresh = [other for other in neighbours(pending.pop()) if other not in found]
        found.update(fresh)
        pending += fresh
    return found


def arrow_faults(steps: Sequence[Step], ids: Iterable[str]) -> Iterator[EltError]:
    """`ids` also holds those of steps that could not be read, so that one fault is not reported twice."""
    known = dict.fromkeys(ids)
    by_id: dict[str, Step] = {}
    for step in steps:
        if (first := by_id.setdefault(step.id, step)) is not step:
            yield EltError(f"duplicate id {step.id}, first used on line {first.where.line}", "rename one", step.where)
    for step in steps:
        for arrow, others in (("from", step.inputs), ("after", step.after), ("onFailure", step.on_failure)):
            for other in others:
                if other not in known:
                    remedy = suggest(other, (name for name in known if name != step.id))
                    yield EltError(f"{arrow} names an unknown step, {other}", remedy, step.where)
                elif arrow == "from" and other in by_id and not isinstance(by_id[other], RowStep):
                    yield EltError(f"step {other} gives no rows", f'use after="{other}"', step.where)
        for former in step.formerly:
            if former in known:
                yield EltError(f"formerly names {former}, which is still a step", "remove one of the two", step.where)


def make_plan(steps: Sequence[Step]) -> Plan:
    """The steps must have no arrow faults."""
    by_id = {step.id: step for step in steps}
    depth: dict[str, int] = {}
    for step_id in _ordered({step.id: (*step.inputs, *step.after, *step.on_failure) for step in steps}, by_id):
        depth[step_id] = max((depth[other] + 1 for other in by_id[step_id].inputs), default=0)
        if depth[step_id] > MAX_FUSED_DEPTH:
            cause = f"the rows pass through more than {MAX_FUSED_DEPTH} steps"
            raise EltError(cause, "write them to a table on the way", by_id[step_id].where)
    fused = {
        step.id: _reachable(step.id, lambda other: by_id[other].inputs) for step in steps if isinstance(step, Action)
    }
    tasks_of: dict[str, list[str]] = {step.id: [step.id] if step.id in fused else [] for step in steps}
    for task_id, source_ids in fused.items():
        for source_id in source_ids:
            tasks_of[source_id].append(task_id)
    position = {step_id: number for number, step_id in enumerate(by_id)}
    tasks = {
        step.id: _task(step, [by_id[other] for other in sorted(fused[step.id], key=position.__getitem__)], tasks_of)
        for step in steps
        if isinstance(step, Action)
    }
    if faults := [fault for task in tasks.values() for fault in _unreachable(task, by_id, tasks_of)]:
        raise Faults(faults)
    return Plan({task_id: tasks[task_id] for task_id in _ordered({t.id: t.waits_for for t in tasks.values()}, by_id)})


def _task(action: Action, sources: Sequence[Step], tasks_of: Mapping[str, Sequence[str]]) -> Task:
    members = (action, *sources)
    own = {step.id for step in members}

    def tasks_named(arrows: Iterable[Sequence[str]]) -> tuple[str, ...]:
        named = (step_id for arrow in arrows for step_id in arrow if step_id not in own)
        return tuple(dict.fromkeys(task_id for step_id in named for task_id in tasks_of[step_id]))

    return Task(
        action,
        {step.id: step for step in sources if isinstance(step, RowStep)},
        tasks_named(step.after for step in members),
        tasks_named(step.on_failure for step in members),
    )


def _unreachable(task: Task, by_id: Mapping[str, Step], tasks_of: Mapping[str, Sequence[str]]) -> Iterator[EltError]:
    for step in task.steps:
        for other in (*step.after, *step.on_failure):
            if not tasks_of[other]:
                yield EltError(f"step {other} never runs, as no step takes its rows", "give it a <target>", step.where)
        for other in set(step.on_failure).intersection(task.sources):
            yield EltError(f"{step.id} cannot take the rows of {other} after it failed", "remove one arrow", step.where)
    if len(task.on_failure) == 1 and task.on_failure[0] in task.after:
        other = task.on_failure[0]
        if not by_id[other].continue_on_failure:
            cause = f"{task.id} waits for {other} both to complete and to fail, so it can never run"
            yield EltError(cause, "remove one of the arrows", task.step.where)


def _ordered(arrows: Mapping[str, Sequence[str]], by_id: Mapping[str, Step]) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(arrows, ()))
    for step_id, earlier in arrows.items():
        sorter.add(step_id, *earlier)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise EltError(f"the arrows form a cycle: {' -> '.join(cycle)}", "remove one", by_id[cycle[0]].where) from None
