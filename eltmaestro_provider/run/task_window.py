"""A task's window may start at another time than the run's.

A task that loads a table starts at its checkpoint. Any other that has missed runs starts at its own last success in the
ledger, which the manual calls step scope. `tasks/task_starts.py` finds the window, with the functions here.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from eltmaestro_provider.job.model import StepPath
from eltmaestro_provider.job.tables.task_tree import TaskTree
from eltmaestro_provider.run.known_names import step_keys
from eltmaestro_provider.state.ledger.reader import LedgerReader
from eltmaestro_provider.state.ledger.records import FrozenInputs, StepSuccess
from eltmaestro_provider.state.loaded_through import copies_of
from eltmaestro_provider.state.position import Position, earliest
from eltmaestro_provider.state.run_graph import RunGraph, StartFrom
from eltmaestro_provider.windows import names
from eltmaestro_provider.windows.walltime import EPOCH, format_time

NO_SUCCESS = "the step has no success yet"


@dataclass(frozen=True)
class TaskWindow:
    position: Position | None = None
    """If this is None, the task has the run's window."""
    is_checkpoint: bool = False
    """Only a checkpoint may make the task start later than the run."""
    why_from_epoch: str = NO_SUCCESS
    has_marks: bool = False

    def starts(self, frozen: FrozenInputs) -> dict[str, datetime]:
        """Return the START variables that differ from the run's. One that a person has overridden is left out."""
        if self.position is None:
            return {}
        times, starts = frozen.windows.times, self.position.times
        for bounds in names.WINDOWS.values():
            starts[bounds.start] = min(starts[bounds.start], times[bounds.end])
        return {
            name: start
            for name, start in starts.items()
            if name not in frozen.windows.overrides
            and (start < times[name] or (self.is_checkpoint and start > times[name]))
        }

    def is_suppressed(self, frozen: FrozenInputs) -> bool:
        """Tell whether an override keeps the task from rows that it has missed."""
        windows, wanted = frozen.windows, self.position.times if self.position else {}
        missed = (name for name, start in wanted.items() if start < windows.computed[name])
        return any(wanted[name] < windows.overrides.get(name, EPOCH) for name in missed)

    def note(self, frozen: FrozenInputs, used: Collection[str]) -> str:
        """Return a line for the log of a task that uses these variables, or nothing if it has the run's window."""
        if self.position is None or not any(name in used for name in names.STARTS):
            return ""
        if self.is_suppressed(frozen):
            return "Step scope suppressed: run-history variables were overridden, so the step catches up in a later run"
        if not (starts := [start for name, start in self.starts(frozen).items() if name in used]):
            return ""
        if not self.position.starts:
            return f"Step scope: reading from the epoch, since {self.why_from_epoch}"
        if self.is_checkpoint:
            return f"Step scope: reading from its checkpoint, at {format_time(min(starts))}"
        last_success = self.position.times[names.last_success("JOB")]
        return f"Step scope: reading from its last success, at {format_time(last_success)}"


def last_task_success(
    ledger: LedgerReader, tasks: TaskTree, graph: RunGraph, path: StepPath, clock: datetime
) -> StepSuccess | None:
    keys = step_keys(ledger, tasks.job(path), tasks.task(path).step)
    return ledger.last_step_success(*keys, graph.node(path).variant, clock)


def position_after(success: StepSuccess | None, frozen: FrozenInputs) -> Position:
    if success is None:
        return Position(frozen.zone.key)
    through = success.loaded_through
    return Position.after(through, success.clock, through.validity_end).in_zone(frozen.zone)


def ledger_start(
    ledger: LedgerReader, tasks: TaskTree, graph: RunGraph, path: StepPath, frozen: FrozenInputs
) -> Position | None:
    """Return where the task's last success requires a shared window to start, if it has a say in that."""
    start_from = graph.node(path).start_from
    if start_from not in (StartFrom.LEDGER, StartFrom.LEDGER_IF_ANY):
        return None
    success = last_task_success(ledger, tasks, graph, path, frozen.clock)
    return position_after(success, frozen) if success or start_from == StartFrom.LEDGER else None


def shared_window(checkpoints: list[Position], successes: list[Position], why: str) -> TaskWindow:
    """Return one window that reaches back to all these positions. Watermarks come only from checkpoints."""
    if not checkpoints:
        return TaskWindow(earliest(successes) if successes else None, why_from_epoch=why)
    start = earliest(checkpoints)
    return TaskWindow(replace(start, starts=earliest([start, *successes]).starts), True, why)


def expected_window(
    ledger: LedgerReader, tasks: TaskTree, graph: RunGraph, path: StepPath, frozen: FrozenInputs
) -> TaskWindow:
    """Predict a task's window from the ledger, for a run that has not begun. The warehouse may know better."""
    if tasks.is_handler(path):
        return TaskWindow()
    checkpoints: list[Position] = []
    successes: list[Position] = []
    for member in (member for member in graph.group_of(path) if member == path or tasks.is_enabled(member)):
        if graph.node(member).start_from != StartFrom.CHECKPOINTS:
            successes += filter(None, [ledger_start(ledger, tasks, graph, member, frozen)])
            continue
        positions = [copy.position for copy in copies_of(ledger, tasks.top.names, [".".join(member)])]
        if positions and all(each.clock is None or each.clock < frozen.clock for each in positions):
            checkpoints += (each.in_zone(frozen.zone) for each in positions)
        else:
            successes.append(position_after(last_task_success(ledger, tasks, graph, member, frozen.clock), frozen))
    return shared_window(checkpoints, successes, NO_SUCCESS)
