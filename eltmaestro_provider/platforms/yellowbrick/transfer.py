"""Yellowbrick is read and loaded by COPY. A load first checks each value against the narrow types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from eltmaestro_provider.files.formats.stream import BatchStream, Stream
from eltmaestro_provider.platforms.base.task_services import Setting
from eltmaestro_provider.platforms.postgres_family.load import CopyLoader
from eltmaestro_provider.platforms.postgres_family.narrow_load import NarrowLoader, arrow_schema, storable_batches
from eltmaestro_provider.platforms.postgres_family.source import Postgres9Stream, WireSource
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName


class YellowbrickLoader(NarrowLoader):
    """Every stream is read as batches so that its values can be checked, even one that comes from PostgreSQL."""

    def copy_in(self, stream: Stream, table: TableName, columns: Sequence[Column], command: Setting) -> int:
        checked = BatchStream(arrow_schema(columns), partial(storable_batches, stream, columns))
        return CopyLoader(self.connection).copy_in(checked, table, columns, command)


class YellowbrickStream(Postgres9Stream):
    def _fetch_measures(self, measures: list[list[str]]) -> Sequence[Sequence[Any]]:
        """Yellowbrick has no arrays."""
        values = iter(self._connection.fetch(f"SELECT {', '.join(map(', '.join, measures))} {self._from}")[0])
        return [[next(values) for _ in each] for each in measures]


class YellowbrickSource(WireSource):
    stream_class = YellowbrickStream
    reads_in_transaction = True
    has_twins = False  # One query already uses every node.

    def _take_snapshot(self) -> None:
        self.connection.execute("BEGIN READ ONLY")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """With no snapshot to keep, a new transaction does as well as a savepoint, which it may lack."""
        try:
            yield
        except BaseException:
            if self._has_begun:
                with suppress(Exception):  # The connection may be lost, or the step stopped.
                    self.connection.roll_back()
                    self._take_snapshot()
            raise

    def schema_names(self) -> list[str]:
        return [name for name in super().schema_names() if name != "sys"]

    def table_names(self, schema: str) -> list[str]:
        return sorted(self.catalog.table_names(schema))
