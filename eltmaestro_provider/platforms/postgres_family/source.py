"""A query's rows are read by COPY, as raw bytes for another PostgreSQL or as Arrow batches."""

from __future__ import annotations

import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.formats.stream import Stream
from eltmaestro_provider.platforms.base.platform_source import PlatformSource
from eltmaestro_provider.platforms.base.refusals import require_distinct
from eltmaestro_provider.platforms.postgres_family.connection import WireConnection
from eltmaestro_provider.platforms.postgres_family.copying import CopyOut, mapped_ahead
from eltmaestro_provider.platforms.postgres_family.decoding import CsvDecoder, decodable
from eltmaestro_provider.platforms.postgres_family.sql import oid_of
from eltmaestro_provider.platforms.postgres_family.types import SentColumn
from eltmaestro_provider.platforms.postgres_family.writers import READER_SUFFIX
from eltmaestro_provider.sql.dialect import TableName

_RAW_BYTES = 256 << 10
_BATCH_BYTES = 2 << 20
_TEXT_SETTINGS = {"IntervalStyle": "postgres", "bytea_output": "hex"}


class PostgresStream(Stream):
    digit_measures: tuple[str, str] = ("max(abs({0})) FILTER (WHERE scale({0}) IS NOT NULL)", "max(min_scale({0}))")
    """SQL for the largest number and the longest fraction. NaN and infinity have no scale, and are refused later."""

    def __init__(self, source: WireSource, query: str, like: Stream | None) -> None:
        super().__init__()
        self._source, self._connection = source, source.connection
        self._like = like
        self._from = f"FROM ({query}\n) AS extracted"
        with source.attempt():
            self._sent = list(map(SentColumn.of, self._connection.describe(query)))
        if not self._sent:
            raise EltError("the rows have no columns", "select at least one")
        self.columns = [sent.column for sent in self._sent]
        """The columns in the types that `copy_bytes` gives."""
        self.server_version = self._connection.driver.info.server_version
        require_distinct(column.name for column in self.columns)

    def _value(self, sent: SentColumn) -> str:
        quoted = self._source.dialect.quote(sent.name)
        return f"CAST({quoted} AS {sent.column.type})" if sent.is_cast else quoted

    @cached_property
    def outline(self) -> pa.Schema:
        return pa.schema(sent.field() for sent in self._sent)

    @cached_property
    def schema(self) -> pa.Schema:
        known = list(self._like.schema) if self._like else []
        rest = self._sent[len(known) :]
        measured = self._measured([sent for sent in rest if sent.has_open_digits or sent.is_array])
        fields = [*known, *(measured.get(sent) or sent.field() for sent in rest)]
        return pa.schema(field.with_name(sent.name) for field, sent in zip(fields, self._sent, strict=True))

    def _measured(self, columns: list[SentColumn]) -> dict[SentColumn, pa.Field]:
        """A type tells neither the digits of a plain numeric nor the dimensions of an array."""
        if not columns:
            return {}
        self._source.begin()
        with self._source.attempt():
            row = self._fetch_measures(list(map(self._measures, columns)))
        return {
            sent: sent.field((max(largest.adjusted() + 1, 0) if largest else 0, int(scale or 0)), int(dimensions or 1))
            for sent, (largest, scale, dimensions) in zip(columns, row, strict=True)
        }

    def _fetch_measures(self, measures: list[list[str]]) -> Sequence[Sequence[Any]]:
        """The measures come in arrays, since a query can have only so many columns."""
        arrays = (f"CAST(ARRAY[{', '.join(each)}] AS numeric[])" for each in measures)
        return self._connection.fetch(f"SELECT {', '.join(arrays)} {self._from}")[0]

    def _measures(self, sent: SentColumn) -> list[str]:
        value = self._value(sent)
        digits = list(self.digit_measures)
        if not sent.has_open_digits:
            digits = ["0", "0"]
        elif sent.is_array:
            digits = [f"max((SELECT {sql.format('item')} FROM unnest({value}) AS items (item)))" for sql in digits]
        else:
            digits = [sql.format(value) for sql in digits]
        return [*digits, f"max(array_ndims({value}))" if sent.is_array else "0"]

    def _settings(self) -> dict[str, str]:
        # Shared scans and parallel workers would change the order of rows from one reading to the next.
        serial = {} if self.checksum is None else {"max_parallel_workers_per_gather": "0"}
        return _TEXT_SETTINGS | {"synchronize_seqscans": "off"} | serial

    @contextmanager
    def _copy(self, items: Iterable[str], copy_format: str, chunk_bytes: int) -> Iterator[Iterator[tuple[bytes, int]]]:
        statement = f"COPY (SELECT {', '.join(items)} {self._from}) TO STDOUT (FORMAT {copy_format})"
        copy = CopyOut(self._connection, statement, chunk_bytes)
        self._source.begin()
        with self._source.attempt(), closing(copy.chunks()) as chunks:
            settings = (f"SET LOCAL {name} = {value}" for name, value in self._settings().items())
            self._connection.execute("; ".join(settings))
            yield chunks
        assert copy.rows is not None
        self.rows = copy.rows

    def copy_bytes(self, copy_format: str) -> Generator[bytes, None, None]:
        self.rows = 0
        trailers = int(copy_format == "binary")  # The trailer comes in a message of its own, which is no row.
        with self.reading(), self._copy(map(self._value, self._sent), copy_format, _RAW_BYTES) as chunks:
            for chunk, messages in chunks:
                self.note(messages - trailers, len(chunk))
                trailers = 0
                if self.checksum is not None:
                    self.checksum = zlib.crc32(chunk, self.checksum)
                yield chunk

    def _batches(self) -> Iterator[pa.RecordBatch]:
        decoder = CsvDecoder(self.schema, self._sent)
        with self._copy((decodable(self._value(sent), sent) for sent in self._sent), "csv", _BATCH_BYTES) as chunks:
            yield from mapped_ahead(decoder.batch, (chunk for chunk, _ in chunks), threads=2)


class Postgres9Stream(PostgresStream):
    """Greenplum and Yellowbrick descend from PostgreSQL 9, which lacks `scale` and `min_scale`."""

    digit_measures = (
        "max(CASE WHEN CAST({0} AS varchar) <> 'NaN' THEN abs({0}) END)",
        "max(length(rtrim(split_part(CAST({0} AS varchar), '.', 2), '0')))",
    )

    def _settings(self) -> dict[str, str]:
        return _TEXT_SETTINGS


class WireSource(PlatformSource):
    connection: WireConnection
    stream_class: ClassVar[type[PostgresStream]] = PostgresStream

    def stream(self, query: str, like: Stream | None = None) -> Stream:
        return self.stream_class(self, query, like)

    def begin(self) -> None:
        is_new = not (self._has_begun or self.connection.in_transaction)
        super().begin()
        if is_new and self.has_snapshots:
            # Other jobs need not wait for a transaction of this name. It still shows whose session this is.
            name = self.dialect.literal(self.connection.application_name + READER_SUFFIX)
            self.connection.execute(f"SET LOCAL application_name = {name}")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        if not (self._has_begun or self.connection.in_transaction):
            yield
            return
        self.connection.execute("SAVEPOINT eltmaestro_attempt")
        try:
            yield
        except BaseException:
            with suppress(Exception):  # The connection may be lost, or the step stopped.
                self.connection.execute("ROLLBACK TO eltmaestro_attempt; RELEASE eltmaestro_attempt")
            raise
        self.connection.execute("RELEASE eltmaestro_attempt")

    def table_names(self, schema: str) -> list[str]:
        # A parent gives its children's rows too, so a child is left out unless it has columns that its parents lack.
        found = self.connection.fetch(f"""
            WITH RECURSIVE own AS (
                SELECT c.oid, relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
                WHERE nspname = {self.dialect.literal(schema)} AND relkind IN ('r', 'p')
            ), descendants (heir, ancestor) AS (
                SELECT inhrelid, inhparent FROM pg_inherits JOIN own ON inhparent = own.oid
                UNION SELECT inhrelid, ancestor FROM pg_inherits JOIN descendants ON inhparent = heir
            ), widths AS (
                SELECT attrelid, count(*) AS width FROM pg_attribute JOIN own ON attrelid = own.oid
                WHERE attnum > 0 AND NOT attisdropped GROUP BY attrelid)
            SELECT relname FROM own WHERE oid NOT IN (
                SELECT heir FROM descendants
                JOIN widths AS h ON h.attrelid = heir JOIN widths AS a ON a.attrelid = ancestor WHERE h.width = a.width)
            ORDER BY relname""")
        return [name for (name,) in found]

    def primary_key(self, table: TableName) -> list[str]:
        # A key does not hold across the children that inherit from its table.
        has_heirs = self.connection.fetch(f"""
            SELECT 1 FROM pg_inherits JOIN pg_class ON oid = inhparent
            WHERE oid = {oid_of(self.dialect, table)} AND relkind = 'r'""")
        return [] if has_heirs else super().primary_key(table)
