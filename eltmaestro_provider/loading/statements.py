"""The statements that move staged rows into their table, for each mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from eltmaestro_provider.loading.load import Load, Mode, Window
from eltmaestro_provider.platforms.platform import Platform
from eltmaestro_provider.windows.walltime import format_time

Effect = Literal["inserted", "updated", "deleted"]
NullPattern = tuple[bool, ...]
"""Which of the keys are NULL."""


def timestamp(wall: datetime) -> str:
    return f"TIMESTAMP '{format_time(wall)}'"


def in_window(time_sql: str, window: Window) -> str:
    before_end = f"{time_sql} < {timestamp(window.end)}"
    return before_end if window.start is None else f"{time_sql} >= {timestamp(window.start)} AND {before_end}"


@dataclass(frozen=True)
class Publication:
    """`source` is a table or subquery whose columns have the target's names and types, as do those of `load`."""

    platform: Platform
    load: Load
    source: str
    columns: Sequence[str]
    time_sql: str = ""
    """The window column as a time."""
    null_patterns: Sequence[NullPattern] = ()

    def statements(self) -> Iterator[tuple[Effect, str]]:
        if self.load.mode is Mode.OVERWRITE:
            yield "deleted", self.load.template("QUERY_TRUNCATE", TARGET=self._target)
        if self.load.window:
            yield "deleted", self._delete_window(self.load.window)
        if self.load.mode is Mode.OVERWRITE or not self.load.keys:
            yield "inserted", self._insert()
            return
        for pattern in self.null_patterns:
            yield from self._by_key(pattern)

    @property
    def _target(self) -> str:
        return self.platform.table(self.load.table)

    def _delete_window(self, window: Window) -> str:
        condition = in_window(self.time_sql, window)
        if window.start is None:
            # History that the source has dropped must survive a first load.
            condition += f" AND {self.time_sql} >= (SELECT min({self.time_sql}) FROM {self.source} AS s)"
        return f"DELETE FROM {self._target} WHERE {condition}"

    def _insert(self, condition: str = "") -> str:
        names = ", ".join(map(self.platform.quote, self.columns))
        return f"INSERT INTO {self._target} ({names})\nSELECT {names} FROM {self.source} AS s{condition}"

    def _by_key(self, pattern: NullPattern) -> Iterator[tuple[Effect, str]]:
        # IS NOT DISTINCT FROM would force a nested loop, so each pattern of NULLs gets plain equalities of its own.
        keys = list(zip(map(self.platform.quote, self.load.keys), pattern, strict=True))
        same_key = " AND ".join(f"t.{key} IS NULL" if null else f"t.{key} = s.{key}" for key, null in keys)
        in_pattern = " AND ".join(f"s.{key} IS {'NULL' if null else 'NOT NULL'}" for key, null in keys)
        replaces = " AND ".join(filter(None, (same_key, in_pattern, self._arrival_wins())))
        others = [self.platform.quote(name) for name in self.columns if name not in self.load.keys]
        if self.load.mode is Mode.WINDOW:
            yield "deleted", f"DELETE FROM {self._target} AS t USING {self.source} AS s\nWHERE {replaces}"
        elif self.load.mode is Mode.MERGE and others:
            assignments = ", ".join(f"{name} = s.{name}" for name in others)
            yield "updated", f"UPDATE {self._target} AS t SET {assignments}\nFROM {self.source} AS s WHERE {replaces}"
        absent = f"NOT EXISTS (SELECT 1 FROM {self._target} AS t WHERE {same_key})"
        yield "inserted", self._insert(f"\nWHERE {in_pattern} AND {absent}")

    def _arrival_wins(self) -> str:
        """The arriving row replaces the stored one unless that sorts before it. NULLs sort last."""
        condition = ""
        for order in reversed(self.load.order):
            name = self.platform.quote(order.column)
            ahead = f"s.{name} {'>' if order.descending else '<'} t.{name} OR t.{name} IS NULL AND s.{name} IS NOT NULL"
            tied = f"s.{name} IS NOT DISTINCT FROM t.{name}"
            condition = f"({ahead} OR {tied}{' AND ' + condition if condition else ''})"
        return condition


def first_per_key(platform: Platform, load: Load, source: str, columns: Sequence[str]) -> str:
    names = ", ".join(map(platform.quote, columns))
    keys = ", ".join(map(platform.quote, load.keys))
    order = ", ".join(f"{platform.quote(o.column)} {'DESC' if o.descending else 'ASC'} NULLS LAST" for o in load.order)
    rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order})"
    return (
        f"SELECT {names} FROM (SELECT s.*, {rank} AS eltmaestro_rank FROM {source} AS s) AS s WHERE eltmaestro_rank = 1"
    )
