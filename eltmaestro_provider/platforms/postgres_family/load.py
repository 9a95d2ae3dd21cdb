"""A stream is loaded by one COPY FROM STDIN."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from eltmaestro_provider.files.formats.stream import Stream
from eltmaestro_provider.files.formats.to_text import is_text
from eltmaestro_provider.platforms.base.bulk_loader import BulkLoader, stores_exactly
from eltmaestro_provider.platforms.base.refusals import require_distinct
from eltmaestro_provider.platforms.base.task_services import Setting
from eltmaestro_provider.platforms.postgres_family import copying
from eltmaestro_provider.platforms.postgres_family.connection import WireConnection
from eltmaestro_provider.platforms.postgres_family.copying import mapped_ahead
from eltmaestro_provider.platforms.postgres_family.encoding import COPY_FORMATS, has_binary_form
from eltmaestro_provider.platforms.postgres_family.source import PostgresStream
from eltmaestro_provider.platforms.postgres_family.types import column_type, decimal_name
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName

_VERSIONS_IN_A_MAJOR = 10_000


class CopyLoader(BulkLoader):
    connection: WireConnection

    def columns_for(self, stream: Stream) -> list[Column]:
        if isinstance(stream, PostgresStream):
            return list(stream.columns)
        require_distinct(stream.outline.names)
        return [Column(field.name, column_type(field)) for field in stream.schema]

    def copies_exactly(self, stream: Stream, columns: Sequence[Column]) -> bool:
        if isinstance(stream, PostgresStream):
            return all(stores_exactly(own, target) for own, target in zip(stream.columns, columns, strict=True))
        return all(_field_fits(field, target) for field, target in zip(stream.schema, columns, strict=True))

    def copy_in(self, stream: Stream, table: TableName, columns: Sequence[Column], command: Setting) -> int:
        names = ", ".join(self.platform.quote(column.name) for column in columns)
        copy_format = self._format(stream, columns, command)
        statement = command(TARGET=f"{self.platform.table(table)} ({names})", LOAD_FORMAT=copy_format)
        with self.connection.recorder.work(statement), self.connection.cursor(statement) as cursor:
            with cursor.copy(statement) as copy:
                copy.write(b"")  # Or psycopg would end a binary COPY with a header and trailer of its own.
                self._send(stream, columns, copy_format)
            return cursor.rowcount

    def rehearse(self, stream: Stream, columns: Sequence[Column], command: Setting) -> None:
        copy_format = self._format(stream, columns, command)
        for _ in stream.copy_bytes(copy_format) if isinstance(stream, PostgresStream) else stream.batches():
            self.connection.cancellation.check()

    def _format(self, stream: Stream, columns: Sequence[Column], command: Setting) -> str:
        # A site's own command may have no place for the format.
        has_choice = command(TARGET="t", LOAD_FORMAT="binary") != command(TARGET="t", LOAD_FORMAT="csv")
        if isinstance(stream, PostgresStream):
            # Binary COPY checks no types, and an older server would read a newer one's infinite interval as finite.
            theirs, ours = stream.server_version, self.connection.driver.info.server_version
            is_alike = [column.type for column in stream.columns] == [column.type for column in columns]
            is_safe = is_alike and theirs // _VERSIONS_IN_A_MAJOR <= ours // _VERSIONS_IN_A_MAJOR
        else:
            is_safe = has_binary_form(stream.schema, columns)
        return "binary" if has_choice and is_safe else "csv"

    def _send(self, stream: Stream, columns: Sequence[Column], copy_format: str) -> None:
        write = partial(copying.write, self.connection.driver.pgconn)
        if isinstance(stream, PostgresStream):
            with closing(stream.copy_bytes(copy_format)) as chunks:
                for chunk in chunks:
                    self.connection.cancellation.check()
                    write(chunk)  # The sockets' buffers keep both servers busy.
            return
        header, encode, trailer = COPY_FORMATS[copy_format]
        write(header)
        with (
            closing(stream.batches()) as batches,
            closing(mapped_ahead(partial(encode, columns=columns), batches, threads=2)) as chunks,
            closing(mapped_ahead(write, chunks)) as writes,
        ):
            for _ in writes:
                self.connection.cancellation.check()
        write(trailer)


def _field_fits(field: pa.Field, target: Column) -> bool:
    kind = field.type
    is_bounded_text = target.bare_type == "character varying" or (target.is_padded and target.size)
    if pa.types.is_null(kind) or (is_text(kind) and is_bounded_text):
        return True  # The encoders refuse a text that such a column would change.
    type_name = decimal_name(kind) if pa.types.is_decimal(kind) else column_type(field)
    return stores_exactly(Column(field.name, type_name), target)
