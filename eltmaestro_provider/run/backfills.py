"""Arranging for a column that an input has gained to reach the rows that were loaded without it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from eltmaestro_provider.run.load_ranges import feeds_of, pinning_run
from eltmaestro_provider.state.feed import Feed
from eltmaestro_provider.state.feed_columns import FeedColumns

if TYPE_CHECKING:
    from eltmaestro_provider.run.task_context import TaskContext


def plan_backfill(task: TaskContext, feed: Feed, columns: FeedColumns, *, is_delta: bool) -> bool:
    """True if the task must start over, with a window from the epoch."""
    before = feed.position.columns
    gained = [name for name in columns.unfilled if name not in before.unfilled]
    if not (feed.role.sets_start or is_delta):
        # A stage that was dropped has no checkpoint, but its last entry still says which columns it had.
        had = feed.state.own.end.columns.loaded if feed.state.own else ()
        gained = [name for name in columns.loaded if name in gained or (had and name not in had)]
        return bool(gained) and _plan_for_readers(task, gained)
    reads_all_anyway = not is_delta and (not feed.node.depends_on or not feed.checkpoint or feed.start.is_beginning)
    is_due = (columns.has_new_keys and not before.has_new_keys) or (gained and feed.role.backfills and columns.keys)
    if reads_all_anyway or not is_due:
        return False
    feed.note_columns(columns)
    return True


def _plan_for_readers(task: TaskContext, gained: list[str]) -> bool:
    """A stage sees a new column first, while the window that it shares with its readers can still be widened."""
    graph, number = task.call.graph, task.feeds.node.group
    others = [path for path in graph.group_of(task.path) if path != task.path]
    readers = [path for path in others if task.path in graph.node(path).suppliers]
    is_noted = False
    with task.visiting():
        for feed in (feed for path in readers for feed in feeds_of(task, path, must_open=False)):
            own = feed.position.columns
            if own.keys and feed.role.backfills and (lacking := [name for name in gained if name not in own.unfilled]):
                feed.note_columns(replace(own, unfilled=(*own.unfilled, *lacking)))
                is_noted = True
    # Any other task of the group may have used the window already. The readers then go back in the next run.
    if number is None or not is_noted or readers != others:
        return False
    with task.host.ledger.write() as ledger:
        ledger.release_shared_start(pinning_run(task, number).id, number)
    return True
