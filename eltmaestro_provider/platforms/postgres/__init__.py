"""PostgreSQL."""

from __future__ import annotations

import re
import string
from typing import TYPE_CHECKING, Any

from eltmaestro_provider.platforms.columns import Column
from eltmaestro_provider.platforms.dialect import Dialect, SessionRequest, TableName
from eltmaestro_provider.platforms.platform import Capabilities, Changed, Platform, Transactions
from eltmaestro_provider.platforms.postgres import conversions
from eltmaestro_provider.variables.sql_syntax import SqlSyntax

if TYPE_CHECKING:
    from eltmaestro_provider.platforms.retyping import Retyper
    from eltmaestro_provider.platforms.session import Session
    from eltmaestro_provider.platforms.source import Source

# PostgreSQL folds only ASCII letters in a UTF-8 database.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
BOUNDED_TEXT = re.compile(r"(?:varchar|(?:char|character)(?:\s+varying)?)\s*\(\s*(\d+)\s*\)\s*", re.IGNORECASE)
_LENGTH_HEADER_BYTES = 4


def oid_of(dialect: Dialect, table: TableName) -> str:
    """SQL that is NULL if there is no such table."""
    return f"to_regclass({dialect.literal(dialect.table(table))})"


class Postgres(Platform):
    code = "POSTGRES"
    dialect = "postgres"
    connection_types = ("postgres",)
    syntax = SqlSyntax()
    names_keep_case = True
    max_name_bytes = 63
    system_columns = frozenset(("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"))
    capabilities = Capabilities(
        transactions=Transactions.WITH_DDL,
        shares_bookkeeping=True,
        has_indexes=True,
        has_cte_hints=True,
        correlates_anywhere=True,
        never_repeats_volatile_ctes=True,
        has_savepoints=True,
        retypes_empty_columns=True,
    )

    @property
    def max_digits(self) -> int:
        return 1000

    def fold(self, name: str) -> str:
        return name.translate(_LOWER)

    def open(self, request: SessionRequest) -> Session:
        from eltmaestro_provider.platforms.postgres.session import PostgresSession

        session = PostgresSession(self, request)
        session.require_own_backend()
        return session

    def open_source(self, request: SessionRequest) -> Source:
        from eltmaestro_provider.platforms.postgres.source import PostgresSource

        return PostgresSource(self, request)

    def database_name(self, hook: Any) -> str:
        return str(hook.connection.schema or hook.connection.login or "")

    def dataset_namespace(self, hook: Any) -> str:
        return f"postgres://{hook.connection.host}:{hook.connection.port or 5432}"

    def cast(self, value_sql: str, type_name: str) -> str:
        if bounded := BOUNDED_TEXT.fullmatch(type_name):
            # CAST cuts a long text in silence. The function behind it refuses one when told that no cast was written.
            modifier = int(bounded[1]) + _LENGTH_HEADER_BYTES
            value_sql = f'pg_catalog."varchar"(CAST({value_sql} AS varchar), {modifier}, false)'
        return super().cast(value_sql, type_name)

    def would_change(self, value_sql: str, source: Column, target: Column, changed: Changed) -> str | None:
        return conversions.would_change(value_sql, source, target, changed)

    def matches(self, text_sql: str, pattern: str) -> str | None:
        return f"{text_sql} ~ {self.literal(pattern)}"

    def stored_length(self, text_sql: str, column: Column) -> str:
        return f"{'octet_length' if column.type == 'name' else 'length'}({text_sql})"

    def retyper(self, session: Session, table: TableName) -> Retyper:
        from eltmaestro_provider.platforms.postgres.retyping import PostgresRetyper

        return PostgresRetyper(session, table)

    def sha256(self, text_sql: str) -> str:
        return f"encode(sha256(convert_to({text_sql}, 'UTF8')), 'hex')"


PLATFORM = Postgres()
