"""Comparing a target's input with the columns and keys that its feed has loaded before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from eltmaestro_provider.load.load import Load, Mode
from eltmaestro_provider.load.loader import TableLoader
from eltmaestro_provider.load.publish import with_default_keys
from eltmaestro_provider.load.row_source import RowSource
from eltmaestro_provider.platforms.columns import Column
from eltmaestro_provider.state.feed import StartOver
from eltmaestro_provider.state.feed_columns import FeedColumns
from eltmaestro_provider.steps.base.context import RunContext


@dataclass(frozen=True)
class InputColumns:
    context: RunContext
    loader: TableLoader
    keeps_versions: bool

    def follow(self, rows: RowSource, stored: Sequence[Column], *, is_from_files: bool) -> Load:
        """The load, with what has changed. Raises StartOver if the old rows must be read again."""
        load, feed, log = self.loader.load, self.loader.checkpoints.feeds[0], self.context.log
        before, columns = load.columns, self._compared(rows, stored)
        if is_from_files and not set(columns.keys) & set(columns.unfilled):
            columns = columns.filled()  # Files are not read again, so only a key that is new needs more than that.
        if dropped := [name for name in columns.dropped if name not in before.dropped]:
            log.warning("The input no longer has %s, which is NULL from now on", ", ".join(dropped))
        if not is_from_files and self.context.feeds.plan_backfill(feed, columns, is_delta=bool(load.delta)):
            log.info("The input has new columns or keys, so all its rows are read once")
            raise StartOver
        load = replace(load, columns=columns, primary_key=() if rows.has_lossy_key else load.primary_key)
        return replace(load, replaces_primary_key=load.mirrors and self._has_stale_key(load, before))

    def _has_stale_key(self, load: Load, before: FeedColumns) -> bool:
        """A primary key that is not the feed's former one is the owner's, and stays."""
        if not (load.columns.has_new_keys or (before.keys and before.keys != load.columns.keys)):
            return False
        own = set(map(str.casefold, self.loader.inlet.session.primary_key(load.table)))
        return not own or own in (set(before.keys), {former for former, _ in load.columns.former_keys})

    def _compared(self, rows: RowSource, stored: Sequence[Column]) -> FeedColumns:
        load, inlet, feed = self.loader.load, self.loader.inlet, self.loader.checkpoints.feeds[0]
        arriving = rows.columns(inlet)
        keys = with_default_keys(inlet.session, load, arriving, rows.primary_key).keys
        columns = load.columns.following(arriving, () if load.mode is Mode.OVERWRITE else keys, stored)
        if columns.has_new_keys and self.keeps_versions:
            # Old versions do not arrive again, so a history table refuses a key that it has no column for.
            return replace(columns, has_new_keys=False, former_keys=())
        if feed.role.has_other_feeds and not (columns.former_keys or load.columns.keys):
            return replace(columns, has_new_keys=False)  # The table's rows are those of feeds with other keys.
        return columns
