"""DuckDB, embedded in the worker's process."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from eltmaestro_provider.platforms.columns import Column
from eltmaestro_provider.platforms.dialect import SessionRequest, TableName
from eltmaestro_provider.platforms.platform import Capabilities, Changed, Platform, Transactions
from eltmaestro_provider.variables.sql_syntax import SqlSyntax

if TYPE_CHECKING:
    from eltmaestro_provider.platforms.retyping import Retyper
    from eltmaestro_provider.platforms.session import Session
    from eltmaestro_provider.platforms.source import Source


class DuckDB(Platform):
    code = "DUCKDB"
    dialect = "duckdb"
    connection_types = ("duckdb",)
    syntax = SqlSyntax()
    names_keep_case = False
    max_name_bytes = None
    capabilities = Capabilities(
        transactions=Transactions.WITH_DDL,
        shares_bookkeeping=True,
        has_cte_hints=True,
        correlates_anywhere=True,
        retypes_empty_columns=True,
    )

    def fold(self, name: str) -> str:
        return name

    def open(self, request: SessionRequest) -> Session:
        from eltmaestro_provider.platforms.duckdb.session import DuckDBSession

        return DuckDBSession(self, request)

    def open_source(self, request: SessionRequest) -> Source:
        from eltmaestro_provider.platforms.duckdb.source import DuckDBSource

        return DuckDBSource(self, request)

    def database_name(self, hook: Any) -> str:
        return Path(hook.get_database().partition("?")[0].removeprefix("md:")).name.partition(".")[0]

    def dataset_namespace(self, hook: Any) -> str:
        return f"duckdb://{hook.get_database().partition('?')[0]}"

    def would_change(self, value_sql: str, source: Column, target: Column, changed: Changed) -> str | None:
        from eltmaestro_provider.platforms.duckdb.conversions import would_change

        return would_change(self, value_sql, source, target, changed)

    def true_on_error(self, condition: str) -> str:
        return f"coalesce(TRY(coalesce({condition}, false)), true)"

    def matches(self, text_sql: str, pattern: str) -> str | None:
        return f"regexp_matches({text_sql}, {self.literal(pattern)})"

    def retyper(self, session: Session, table: TableName) -> Retyper:
        from eltmaestro_provider.platforms.duckdb.retyping import DuckDBRetyper

        return DuckDBRetyper(session, table)

    def sha256(self, text_sql: str) -> str:
        return f"sha256({text_sql})"

    def embedded_connection(self, folder: Path) -> dict[str, str]:
        return {"conn_type": "duckdb", "host": str(folder / "warehouse.duckdb")}


PLATFORM = DuckDB()
