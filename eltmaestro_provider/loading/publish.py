"""A load from start to end, inside the caller's transaction: stage, check, publish."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.loading.fit import converted, require_fit
from eltmaestro_provider.loading.load import Changes, Load, Mode, Window
from eltmaestro_provider.loading.statements import NullPattern, Publication, first_per_key, in_window
from eltmaestro_provider.platforms.columns import TIMES, Column, Family, match_column, require_column
from eltmaestro_provider.platforms.platform import Platform, TableName
from eltmaestro_provider.platforms.session import Session

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    query: str
    staged: TableName | None = None
    """The temporary table that holds exactly these rows, if they are staged already."""
    primary_key: Sequence[str] = ()


def table_identity(session: Session, table: TableName) -> str:
    """One spelling for a table, however a step names it."""
    return f"{table.schema or session.current_names()[1]}.{table.name}".casefold()


class Publisher:
    def __init__(self, session: Session, load: Load) -> None:
        self.session = session
        self.platform = session.platform
        self.load = load
        self.staged = self.created = False

    def publish(self, rows: Rows, check_window: Callable[[Window], None]) -> Changes:
        stage = self._stage(rows, check_window)
        self.staged = True
        staged = self.session.columns(stage)
        self.session.lock(f"table {table_identity(self.session, self.load.table)}")
        stored = self._prepare_table(stage, staged)
        pairs = [(column, require_column(column.name, stored, "the target")) for column in staged]
        self._refuse_shared_columns(pairs)
        for source, target in pairs:
            require_fit(self.session, self.platform.table(stage), source, target)
        columns = [target for _, target in pairs]
        self.load = self._with_stored_names(columns, rows.primary_key)
        changes = Changes(read=self.session.value(f"SELECT count(*) FROM {self.platform.table(stage)}"))
        if self.load.keys:
            self.session.prepare_stage(stage)
        source_sql = self._one_row_per_key(conformed(self.platform, stage, pairs), columns)
        window = self.load.window
        publication = Publication(
            self.platform,
            self.load,
            source_sql,
            [column.name for column in columns],
            self._as_time(require_column(window.column, columns, "windowColumn")) if window else "",
            self._null_patterns(source_sql),
        )
        for effect, statement in publication.statements():
            log.debug("%s", statement)
            setattr(changes, effect, getattr(changes, effect) + (self.session.execute(statement) or 0))
        return changes

    def _stage(self, rows: Rows, check_window: Callable[[Window], None]) -> TableName:
        window = self.load.window
        if window is None:
            return rows.staged or self.session.stage_query(rows.query)
        column = require_column(window.column, self.session.describe(rows.query), "windowColumn")
        stored = match_column(window.column, self.session.columns(self.load.table))
        if window.start and Family.DATE in (column.family, stored and stored.family):
            # A date cannot tell the hours of its day apart, so a window that starts within a day takes all of it.
            window = replace(window, start=datetime.combine(window.start.date(), time()))
            self.load = replace(self.load, window=window)
        check_window(window)
        time_sql = self._as_time(column)
        stage = self.session.stage_query(
            f"SELECT * FROM (\n{rows.query}\n) AS input WHERE {in_window(time_sql, window)} OR {time_sql} IS NULL"
        )
        if timeless := self.session.execute(f"DELETE FROM {self.platform.table(stage)} WHERE {time_sql} IS NULL"):
            log.warning("%d input rows have no %s, so they are in no window and are not loaded", timeless, column.name)
        return stage

    def _as_time(self, column: Column) -> str:
        name = self.platform.quote(column.name)
        if column.family in TIMES:
            return name
        if column.family in (Family.TEXT, Family.NULL):
            return f"CAST({name} AS timestamptz)"
        raise EltError(f"windowColumn {column.name} is of type {column.type}", "use a date or timestamp column")

    def _prepare_table(self, stage: TableName, staged: Sequence[Column]) -> list[Column]:
        table, template = self.load.table, self.load.template
        target = self.platform.table(table)
        stored = self.session.columns(table)
        if not stored:
            self.session.create_schema(table)
            names = [(self.platform.quote(column.name), _storable(column)) for column in staged]
            typed = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in names)
            query = f"SELECT {typed} FROM {self.platform.table(stage)} LIMIT 0"
            self.session.execute(template("QUERY_CTAS", TARGET=target, SELECT_QUERY=query))
            self.created = True
            return self.session.columns(table)
        if self.load.mode in (Mode.OVERWRITE, Mode.WINDOW) and (others := self.session.cascading_tables(table)):
            raise EltError(
                f"replacing rows of {table} would change rows of {', '.join(others)} through a foreign key",
                'use mode="merge", or remove the key\'s ON DELETE action',
            )
        added = [column for column in staged if not match_column(column.name, stored)]
        for column in added:
            log.info("Adding column %s (%s) to %s", column.name, _storable(column), table)
            name, kind = self.platform.quote(column.name), _storable(column)
            self.session.execute(template("QUERY_ADD_COLUMN", TARGET=target, COLUMN_NAME=name, DATA_TYPE=kind))
        return self.session.columns(table) if added else stored

    def _refuse_shared_columns(self, pairs: Sequence[tuple[Column, Column]]) -> None:
        fed_by: dict[str, str] = {}
        for source, target in pairs:
            if fed_by.setdefault(target.name, source.name) != source.name:
                raise EltError(f"both {fed_by[target.name]} and {source.name} match column {target.name}", "rename one")

    def _with_stored_names(self, columns: Sequence[Column], source_key: Sequence[str]) -> Load:
        load = self.load
        keys: Sequence[str] = load.keys
        if load.mode is Mode.WINDOW and not keys:
            candidates = (self.session.primary_key(load.table), source_key)
            keys = next((key for key in candidates if key and all(match_column(name, columns) for name in key)), ())
        return replace(
            load,
            keys=tuple(require_column(name, columns, "keys").name for name in keys),
            order=tuple(replace(o, column=require_column(o.column, columns, "orderBy").name) for o in load.order),
        )

    def _one_row_per_key(self, source: str, columns: Sequence[Column]) -> str:
        if not self.load.keys:
            return source
        keys = [self.platform.quote(key) for key in self.load.keys]
        as_text = ", ".join(f"CAST({key} AS text)" for key in keys)
        repeated = self.session.rows(
            f"SELECT count(*), {as_text} FROM {source} AS s GROUP BY {', '.join(keys)} HAVING count(*) > 1 LIMIT 1"
        )
        if not repeated:
            return source
        if not self.load.order:
            count, *values = repeated[0]
            key = ", ".join(
                f"{name} = {'NULL' if value is None else value}"
                for name, value in zip(self.load.keys, values, strict=True)
            )
            raise EltError(f"{count} input rows have the key {key}", "set orderBy to say which comes first")
        first = self.session.stage_query(first_per_key(self.platform, self.load, source, [c.name for c in columns]))
        self.session.prepare_stage(first)
        return self.platform.table(first)

    def _null_patterns(self, source: str) -> list[NullPattern]:
        if not self.load.keys:
            return []
        tests = ", ".join(f"{self.platform.quote(key)} IS NULL" for key in self.load.keys)
        return sorted(self.session.rows(f"SELECT DISTINCT {tests} FROM {source} AS s"))


def conformed(platform: Platform, table: TableName, pairs: Sequence[tuple[Column, Column]]) -> str:
    """The table's rows under the second column of each pair: its name and its type."""
    if all(source == target for source, target in pairs):
        return platform.table(table)
    items = (f"{converted(platform.quote(s.name), s, t)} AS {platform.quote(t.name)}" for s, t in pairs)
    return f"(SELECT {', '.join(items)} FROM {platform.table(table)})"


def _storable(column: Column) -> str:
    return "text" if column.family is Family.NULL else column.type
