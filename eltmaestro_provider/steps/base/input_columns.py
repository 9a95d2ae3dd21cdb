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
        if is_from_files and not columns.has_new_keys:
            columns = replace(columns, unfilled=())  # The files that are loaded already lack the column too.
        if dropped := [name for name in columns.dropped if name not in before.dropped]:
            log.warning("The input no longer has %s, which is NULL from now on", ", ".join(dropped))
        if not is_from_files and self.context.feeds.plan_backfill(feed, columns, is_delta=bool(load.delta)):
            log.info("The input has new columns or keys, so all its rows are read once")
            raise StartOver
        has_other_key = columns.has_new_keys or (bool(before.keys) and before.keys != columns.keys)
        return replace(load, columns=columns, replaces_primary_key=has_other_key and load.mirrors)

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
