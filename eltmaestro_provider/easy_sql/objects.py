"""Users' Python functions receive these objects as `__backend__`, `__step__`, `__context__` and `__config__`.

Their attributes and methods have the names that Easy SQL gives them, so keep those that nothing here calls.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from eltmaestro_provider.easy_sql.parsing import Script, StepKind, parse_call
from eltmaestro_provider.easy_sql.report import ScriptStepReport, row_as_text
from eltmaestro_provider.easy_sql.script_database import ScriptDatabase
from eltmaestro_provider.easy_sql.substitution import Substitution
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.platforms.base.easy_sql import ALL_ROWS


class ResultRow(tuple[Any, ...]):
    """A row's values can be read by position or by name."""

    _names: Sequence[str] = ()

    @classmethod
    def of(cls, names: Sequence[str], values: Sequence[Any]) -> Self:
        row = cls(values)
        row._names = names
        return row

    def __getitem__(self, key: Any) -> Any:
        return self.as_dict()[key] if isinstance(key, str) else super().__getitem__(key)

    def as_dict(self) -> dict[str, Any]:
        return dict(zip(self._names, self, strict=True))

    def as_tuple(self) -> tuple[Any, ...]:
        return tuple(self)


@dataclass(frozen=True)
class QueryTable:
    """`exec_sql` returns this query, which runs each time that it is asked for rows."""

    backend: Backend
    sql: str
    most: int = ALL_ROWS

    @property
    def whole_sql(self) -> str:
        if self.most == ALL_ROWS:
            return self.sql
        setting = self.backend.database.session.task.setting
        return setting("QUERY_PREVIEW_CACHE", SOURCE=f"({self.sql}\n) AS limited", LIMIT=str(self.most))

    def collect(self) -> list[ResultRow]:
        names, rows = self.backend.database.fetch(self.sql, self.most)
        return [ResultRow.of(names, row) for row in rows]

    def limit(self, count: int) -> QueryTable:
        return QueryTable(self.backend, self.sql, min(self.most, int(count)))

    def first(self) -> ResultRow | None:
        return next(iter(self.limit(1).collect()), None)

    def is_empty(self) -> bool:
        return self.first() is None

    def count(self) -> int:
        count = self.backend.database.fetch(f"SELECT count(*) AS n FROM ({self.sql}\n) AS counted", 1)[1][0][0]
        return min(int(count), self.most)

    def field_names(self) -> list[str]:
        return [column.name for column in self.backend.database.columns(self.sql)]

    def with_column(self, name: str, value: object) -> QueryTable:
        return QueryTable(self.backend, f"SELECT given.*, {value} AS {name} FROM ({self.whole_sql}\n) AS given")

    def show(self, count: int = 20) -> None:
        names, rows = self.backend.database.fetch(self.sql, min(self.most, count))
        self.backend.step.collect_report(message="\n".join(row_as_text(names, row) for row in rows) or "no rows")


@dataclass(frozen=True)
class NativeResult:
    """`exec_native_sql` returns these rows, which can be read as from a cursor or a Spark DataFrame."""

    rows: Iterator[ResultRow]
    rowcount: int = -1

    def __iter__(self) -> Iterator[ResultRow]:
        return self.rows

    def fetchall(self) -> list[ResultRow]:
        return list(self.rows)

    def fetchone(self) -> ResultRow | None:
        return next(self.rows, None)

    def scalar(self) -> Any:
        return (self.fetchone() or [None])[0]

    collect, first = fetchall, fetchone


class Backend:
    step: RunningStep

    def __init__(self, database: ScriptDatabase) -> None:
        self.database = database
        self.backend_type = database.platform.dialect
        self.is_postgres_backend = self.is_pg = self.backend_type == "postgres"
        self.is_clickhouse_backend = self.is_ch = self.backend_type == "clickhouse"
        self.is_spark_backend = self.backend_type in ("spark", "databricks")
        self.is_rdb_backend = not self.is_spark_backend
        self.is_bigquery_backend = self.is_bq = self.is_flink_backend = False

    def exec_sql(self, sql: str) -> QueryTable:
        return QueryTable(self, sql.rstrip().rstrip(";"))

    def exec_native_sql(self, sql: str) -> NativeResult:
        database = self.database
        if (statement := database.statement(sql)).only_reads:
            return NativeResult(iter(self.exec_sql(sql).collect()))
        if database.is_dry:
            self.step.collect_report(message=f"not run, in a dry run: {sql.strip()}")
            return NativeResult(iter(()))
        count = database.execute(sql, statement)
        return NativeResult(iter(()), -1 if count is None else count)

    def table_exists(self, table: Any) -> bool:
        name = self.database.platform.parse_table(getattr(table, "table_name", table))
        return bool(self.database.session.catalog.columns(name))

    def temp_tables(self) -> list[str]:
        return list(self.database.views)

    def create_temp_table(self, table: QueryTable, name: str, kind: StepKind = StepKind.TEMP) -> None:
        self.database.define(kind, name, table.whole_sql)

    def create_cache_table(self, table: QueryTable, name: str) -> None:
        self.create_temp_table(table, name, StepKind.CACHE)

    def broadcast_table(self, table: QueryTable, name: str) -> None:
        self.create_temp_table(table, name, StepKind.BROADCAST)


class ScriptContext:
    def __init__(self, substitution: Substitution, is_dry: bool) -> None:
        self._substitution = substitution
        self.dry_run = is_dry
        self.vars, self.list_vars = substitution.variables, substitution.variables.lists
        self.templates = substitution.templates.bodies
        self.vars_context = self.templates_context = self
        self.extra_cols = ()

    def add_vars(self, values: Mapping[str, Any]) -> None:
        self.vars.update(values)

    set_vars = add_vars

    def add_list_vars(self, lists: Mapping[str, Sequence[Any]]) -> None:
        self.list_vars.update({name.lower(): list(values) for name, values in lists.items()})

    def add_templates(self, templates: Mapping[str, str]) -> None:
        for name, body in templates.items():
            self._substitution.templates.define(name, body)

    def replace_templates(self, text: str) -> str:
        return self._substitution.templates.pasted(text)

    def replace_variables(self, text: str) -> str:
        return self._substitution.sql(text)

    def run_func(self, call: str, context: object = None) -> Any:
        return self._substitution.call(parse_call(call))


class RunningStep:
    def __init__(self, report: ScriptStepReport, context: ScriptContext) -> None:
        step, target = report.step, report.step.target
        self._report = report
        self.id, self.func_runner = step.id, context
        self.target_config = SimpleNamespace(
            step_type=target.kind.value,
            name=target.name or None,
            condition=target.condition and str(target.condition),
            line_no=step.where.line,
            step_config_str=f"-- target={target}",
        )

    @property
    def select_sql(self) -> str | None:
        """This is the step's SQL, which is expanded once the step has come that far."""
        return self._report.sql or self._report.step.body or None

    def collect_report(self, status: object = None, message: object = None) -> None:
        if message:
            self._report.messages.append(str(message))

    def __str__(self) -> str:
        return f"{self.id} {self._report.step.target}"


class ScriptConfig:
    def __init__(self, script: Script) -> None:
        self.script, self.sql = script, script.text.raw
        self.sql_file = script.text.where.file if script.text.where else ""
        self.backend = script.backend.text if script.backend else "spark"

    def get(self, key: str) -> str | None:
        return self.script.config.get(key, self.script.config.get(f"easy_sql.{key}"))


def require_step(step: object) -> RunningStep:
    if not isinstance(step, RunningStep):
        raise EltError("the function's first argument is the step", "pass ${__step__}")
    return step
