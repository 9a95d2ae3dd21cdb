"""The statements that move staged rows into their table, for each mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from eltmaestro_provider.loading.keys import KeyMatch
from eltmaestro_provider.loading.load import DELETED, Load, Mode, Window
from eltmaestro_provider.platforms.platform import Platform
from eltmaestro_provider.platforms.session import UpdateLog
from eltmaestro_provider.windows.walltime import format_time

Effect = Literal["inserted", "updated", "deleted"]


def timestamp(wall: datetime) -> str:
    return f"TIMESTAMP '{format_time(wall)}'"


def in_window(time_sql: str, window: Window) -> str:
    before_end = f"{time_sql} < {timestamp(window.end)}"
    return before_end if window.start is None else f"{time_sql} >= {timestamp(window.start)} AND {before_end}"


def staging_query(load: Load, query: str, condition: str = "") -> str:
    if not (condition or load.delete_when):
        return query
    deleted = f", coalesce((\n{load.delete_when}\n), false) AS {DELETED}" if load.delete_when else ""
    return f"SELECT *{deleted} FROM (\n{query}\n) AS input" + (f" WHERE {condition}" if condition else "")


@dataclass(frozen=True)
class Publication:
    """`source` is a table or subquery whose columns have the target's names and types, as do those of `load`."""

    platform: Platform
    load: Load
    source: str
    columns: Sequence[str]
    time_sql: str = ""
    """The window column as a time."""
    matches: Sequence[KeyMatch] = ()
    update_log: UpdateLog | None = None
    """Where a merge notes the keys that it found, so that its insert need not read the target again."""

    def statements(self) -> Iterator[tuple[Effect, str]]:
        if self.load.mode is Mode.OVERWRITE:
            yield "deleted", self.load.template("QUERY_TRUNCATE", TARGET=self._target)
        if self.load.window:
            yield "deleted", self._delete_window(self.load.window)
        if self.load.mode is Mode.OVERWRITE or not self.load.keys:
            yield "inserted", self.insert()
            return
        if self.load.mode is Mode.WINDOW or self.load.delete_when:
            yield from self.deletes()
        if self.load.mode is Mode.MERGE:
            yield from self.updates()
        stored = self.update_log.table if self.update_log else self._target
        for match in self.matches:
            absent = f"NOT EXISTS (SELECT 1 FROM {stored} AS t WHERE {match.same_key})"
            yield "inserted", self.insert(f"{match.rows}{self._if_deleted('NOT ')} AND {absent}")

    def deletes(self) -> Iterator[tuple[Effect, str]]:
        keys = ", ".join(map(self.platform.quote, self.load.keys))
        tokens = {"TARGET": self._target, "SOURCE": self.source, "KEY_COLUMNS": keys}
        for match in self.matches:
            condition = self._replaces(match) + self._if_deleted()
            yield "deleted", self.load.template("QUERY_CDC_DELETE", CONDITION=condition, **tokens)

    def updates(self) -> Iterator[tuple[Effect, str]]:
        others = [self.platform.quote(name) for name in self.columns if name not in self.load.keys]
        assignments = ", ".join(f"{name} = s.{name}" for name in others)
        for match in self.matches if others else ():
            condition = self._replaces(match) + self._if_deleted("NOT ")
            update = f"UPDATE {self._target} AS t SET {assignments}\nFROM {self.source} AS s WHERE {condition}"
            yield "updated", self.update_log.logged(update) if self.update_log else update

    def insert(self, condition: str = "") -> str:
        names = ", ".join(map(self.platform.quote, self.columns))
        source = f"(SELECT * FROM {self.source} AS s\nWHERE {condition})" if condition else self.source
        return self.load.template("QUERY_CDC_INSERT", TARGET=self._target, COLUMNS=names, SOURCE=f"{source} AS s")

    @property
    def _target(self) -> str:
        return self.platform.table(self.load.table)

    def _delete_window(self, window: Window) -> str:
        condition = in_window(self.time_sql, window)
        if window.start is None:
            # History that the source has dropped must survive a first load.
            condition += f" AND {self.time_sql} >= (SELECT min({self.time_sql}) FROM {self.source} AS s)"
        return f"DELETE FROM {self._target} WHERE {condition}"

    def _if_deleted(self, negation: str = "") -> str:
        return f" AND {negation}s.{DELETED}" if self.load.delete_when else ""

    def _replaces(self, match: KeyMatch) -> str:
        return " AND ".join(filter(None, (match.same_key, match.rows, self._arrival_wins())))

    def _arrival_wins(self) -> str:
        """The arriving row replaces the stored one unless that sorts before it. NULLs sort last."""
        condition = ""
        for order in reversed(self.load.order):
            name = self.platform.quote(order.column)
            ahead = f"s.{name} {'>' if order.descending else '<'} t.{name} OR t.{name} IS NULL AND s.{name} IS NOT NULL"
            tied = f"s.{name} IS NOT DISTINCT FROM t.{name}"
            condition = f"({ahead} OR {tied}{' AND ' + condition if condition else ''})"
        return condition
