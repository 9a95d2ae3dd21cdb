"""A `PlatformSource` extracts rows through a platform's connection and catalog."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import date, datetime
from decimal import Decimal
from typing import ClassVar

import pyarrow as pa

from eltmaestro_provider.files.formats.to_text import is_text
from eltmaestro_provider.platforms.base.catalog import Catalog
from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.platforms.base.source import Scalar, Source
from eltmaestro_provider.platforms.base.writers import Writers
from eltmaestro_provider.sql.columns import Column, Family
from eltmaestro_provider.sql.dialect import TableName

_ALL_ROWS = 2**31 - 1
_NANOSECONDS = re.compile(r"\.\d{7}")
_PARSERS: dict[Family, Callable[[str], Scalar]] = {
    Family.INTEGER: int,
    Family.DECIMAL: Decimal,
    Family.FLOAT: float,
    Family.DATE: date.fromisoformat,
    Family.TIMESTAMP: datetime.fromisoformat,
    Family.ZONED: datetime.fromisoformat,
}


class PlatformSource(Source):
    """A platform must write `stream`. The defaults suit a warehouse in which each query sees the rows of its moment."""

    has_snapshots = False
    enforces_keys = False
    has_twins: ClassVar[bool] = True
    """Whether further connections can share the reading."""
    reads_in_transaction: ClassVar[bool] = False
    """Whether `begin` opens a transaction even though that gives no snapshot."""

    def __init__(self, catalog: Catalog, is_borrowed: bool) -> None:
        super().__init__(catalog.platform)
        self.connection, self.catalog = catalog.connection, catalog
        self.recorder = self.connection.recorder
        self._is_borrowed = is_borrowed
        self._has_begun = False

    def _take_snapshot(self) -> None:
        """Begin a transaction, which should be read-only."""
        self.connection.begin()

    def attempt(self) -> AbstractContextManager[object]:
        """Run a block whose failure should leave the snapshot usable."""
        return nullcontext()

    def begin(self) -> None:
        needs_transaction = self.has_snapshots or self.reads_in_transaction
        if needs_transaction and not (self._has_begun or self.connection.in_transaction):
            self._has_begun = True
            self._take_snapshot()

    def end(self) -> None:
        if self._has_begun:
            self._has_begun = False
            self.connection.roll_back()

    def close(self) -> None:
        if not self._is_borrowed:
            self._has_begun = False
            self.connection.close()
        with suppress(Exception):  # A lost connection has rolled back already.
            self.end()

    def twin(self) -> Source | None:
        if self._is_borrowed or not self.has_twins:
            return None
        twin = self.connection.platform.open_source(self.connection.request)
        twin.begin()
        return twin

    def writers(self) -> Writers | None:
        return self.connection.writers()

    def values(self, query: str) -> list[tuple[Scalar | None, ...]]:
        with self.attempt():
            columns = self.connection.describe(query)
            return [tuple(map(_scalar, row, columns)) for row in self.connection.texts(query, _ALL_ROWS)]

    def literal(self, value: Scalar, column: pa.Field) -> str:
        if isinstance(value, str) or is_text(column.type):
            return self.dialect.literal(str(value))  # Without a type, it takes the column's.
        if isinstance(value, date):
            return self.connection.platform.sql(self.connection.platform.functions.literal(value))
        if isinstance(value, float):
            return f"CAST('{value!r}' AS {'real' if column.type == pa.float32() else 'double precision'})"
        number = Decimal(value)
        if not number.is_finite():
            return f"'{number}'"
        return f"({number:f})" if number < 0 else f"{number:f}"

    def table_names(self, schema: str) -> list[str]:
        return self.catalog.table_names(schema)

    def primary_key(self, table: TableName) -> list[str]:
        return self.catalog.primary_key(table)

    def column_names(self, table: TableName) -> list[str]:
        try:
            with self.attempt():
                return [column.name for column in self.catalog.columns(table)]
        except DatabaseError:
            return []

    def view_definition(self, table: TableName) -> str:
        return self.catalog.view_definitions([table]).get(table, "")

    def comments(self, table: TableName) -> dict[str, str]:
        return self.catalog.comments(table)

    def schema_names(self) -> list[str]:
        return self.catalog.schema_names()

    def default_schema(self) -> str:
        return self.catalog.default_schema

    def tables_and_views(self, schema: str) -> list[TableName]:
        return self.catalog.tables_and_views(schema)

    def columns(self, table: TableName) -> list[Column]:
        """The catalog's own list would lack the columns that cannot be written."""
        return self.connection.describe(f"SELECT * FROM {self.dialect.table(table)}")

    def functions(self) -> list[tuple[str, str]]:
        return self.catalog.functions()


def _scalar(text: str | None, column: Column) -> Scalar | None:
    if text is None or (column.family is Family.TIMESTAMP and _NANOSECONDS.search(text)):
        return text
    try:
        return _PARSERS.get(column.family, str)(text)
    except ValueError:
        return text
