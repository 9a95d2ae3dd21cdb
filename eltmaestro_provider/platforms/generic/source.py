"""Any database's rows can be read as Python objects. The columns' types are learnt from their values."""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import filterfalse
from typing import Any
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa
import sqlglot
from sqlglot import exp

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.formats.interface import Retyped
from eltmaestro_provider.files.formats.stream import MEASURED, Stream
from eltmaestro_provider.platforms.base import results
from eltmaestro_provider.platforms.base.arrays import MAX_DIGITS, decimal_type
from eltmaestro_provider.platforms.base.refusals import unfit
from eltmaestro_provider.platforms.base.results import ARROW_INSTANT, ARROW_WALL_TIME, CAST_REMEDY
from eltmaestro_provider.platforms.base.source import Scalar, Source
from eltmaestro_provider.platforms.base.task_services import SessionRequest
from eltmaestro_provider.platforms.generic.client import ConnectedDialect, GenericClient, stored_name
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName

_SAMPLE_ROWS = 1000
_FETCH_ROWS = 100
_SYSTEM_SCHEMA = re.compile(
    r"information_schema|performance_schema|pg_catalog|sys|system|guest"
    r"|db_(?:owner|\w+admin|backupoperator|(?:deny)?data(?:reader|writer))",  # SQL Server has one for each fixed role.
    re.IGNORECASE,
)
_SQLGLOT_DIALECTS = {"`": "mysql", "[": "tsql"}
# The first class that matches wins, so a subclass comes before its base.
_TYPES: dict[type, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    Decimal: pa.decimal128(18, 0),
    str: pa.string(),
    **dict.fromkeys((bytes, bytearray, memoryview), pa.binary()),
    datetime: ARROW_WALL_TIME,
    date: pa.date32(),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
    UUID: pa.uuid(),
}
_ROOMY_DIGITS = 18
_COMMON_DIGITS = 38
_INT64_DIGITS = 19
_INT64 = range(-(2**63), 2**63)


class GenericStream(Stream):
    def __init__(self, client: GenericClient, query: str, columns: list[ColumnType]) -> None:
        super().__init__()
        self._client, self._query, self.columns = client, query, columns

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.field for column in self.columns])

    def _batches(self) -> Iterator[pa.RecordBatch]:
        schema = self.schema
        with self._client.result(self._query) as (_, fetch):

            def to_batch(columns: list[tuple[Any, ...]]) -> pa.RecordBatch:
                _admit(self.columns, columns)
                if self.schema != schema:
                    # Seeing the rest now means that one more reading is enough.
                    while rows := fetch(len(columns[0])):
                        _admit(self.columns, list(zip(*rows, strict=True)))
                    raise Retyped
                return pa.record_batch(list(map(results.typed_array, schema, columns)), schema=schema)

            yield from results.fetched_batches(fetch, to_batch)


class GenericSource(Source):
    has_snapshots = False
    dialect: ConnectedDialect

    def __init__(self, request: SessionRequest) -> None:
        self._request = request
        self._client = GenericClient(request)
        engine = self._client.engine
        if engine:
            with self._client.catalog():  # The dialect learns the server's settings on its first connection.
                pass
        super().__init__(ConnectedDialect(engine.dialect if engine else None, request.hook.connection.conn_type))

    def begin(self) -> None:
        """There is no snapshot, since each query has a connection of its own."""

    def close(self) -> None:
        if self._client.engine:
            self._client.engine.dispose()

    def twin(self) -> Source:
        return GenericSource(self._request)

    def stream(self, query: str, like: Stream | None = None) -> Stream:
        """The DB-API cannot describe a query, so its first rows do."""
        kept = like.columns if isinstance(like, GenericStream) else []
        with self._client.result(query) as (names, fetch):
            added = [ColumnType(name) for name in names[len(kept) :]]
            declared = {} if kept else self._declared_types(query)
            for column in added:
                column.expected = declared.get(column.name.casefold(), pa.null())
            for _ in range(_SAMPLE_ROWS // _FETCH_ROWS if added else 0):
                if not (rows := fetch(_FETCH_ROWS)):
                    break
                _admit(added, list(zip(*rows, strict=True))[len(kept) :])
        return GenericStream(self._client, query, [*kept, *added])

    def _declared_types(self, query: str) -> dict[str, pa.DataType]:
        """Return the catalog's types for the columns of a query's only table. They serve where the rows show none."""
        with suppress(sqlglot.errors.SqlglotError, EltError):
            tree = sqlglot.parse_one(query, dialect=_SQLGLOT_DIALECTS.get(self.dialect.quote("")[0]))
            if len(tables := list(tree.find_all(exp.Table))) == 1:
                table = self.dialect.parse_table(".".join(part.sql() for part in tables[0].parts))
                computed = {alias.alias.casefold() for alias in tree.find_all(exp.Alias)}
                types = {column["name"].casefold(): self._arrow_type(column["type"]) for column in self._columns(table)}
                return {name: kind for name, kind in types.items() if name not in computed}
        return {}

    def _arrow_type(self, declared: sa.types.TypeEngine[Any]) -> pa.DataType:
        if self._client.engine and self._client.engine.name == "sqlite":
            # SQLite has only these kinds of value, whatever a column is called.
            if isinstance(declared, sa.Date | sa.DateTime | sa.Time | sa.JSON):
                return pa.string()
            if isinstance(declared, sa.Numeric | sa.Float | sa.Boolean):
                return pa.int64() if isinstance(declared, sa.Boolean) else pa.float64()
        if isinstance(declared, sa.DateTime) and declared.timezone:
            return ARROW_INSTANT
        with suppress(NotImplementedError):
            kind = _type_of_class(declared.python_type) or pa.null()
            scale = max(getattr(declared, "scale", None) or 0, 0)
            return decimal_type(1, scale) if pa.types.is_decimal(kind) else kind
        return pa.null()

    def values(self, query: str) -> list[tuple[Scalar | None, ...]]:
        with self._client.result(query) as (_, fetch):
            pages = iter(lambda: list(fetch(_FETCH_ROWS)), [])
            return [tuple(map(results.scalar, row)) for page in pages for row in page]

    def literal(self, value: Scalar, column: pa.Field) -> str:
        return self.dialect.scalar(results.comparable(value, column, self._request.zone))

    def table_names(self, schema: str) -> list[str]:
        with self._client.catalog() as catalog:
            return sorted(stored_name(catalog.dialect, name) for name in catalog.get_table_names(schema))

    def schema_names(self) -> list[str]:
        with self._client.catalog() as catalog:
            names = filterfalse(_SYSTEM_SCHEMA.fullmatch, catalog.get_schema_names())
            return [stored_name(catalog.dialect, name) for name in names]

    def default_schema(self) -> str:
        with self._client.catalog() as catalog:
            name = catalog.default_schema_name
            return stored_name(catalog.dialect, name) if name else ""

    def tables_and_views(self, schema: str) -> list[TableName]:
        with self._client.catalog() as catalog:
            names = set(catalog.get_table_names(schema))
            for list_views in (catalog.get_view_names, catalog.get_materialized_view_names):
                with suppress(NotImplementedError):
                    names.update(list_views(schema))
            return [TableName(stored_name(catalog.dialect, name), schema) for name in names]

    def columns(self, table: TableName) -> list[Column]:
        if not (engine := self._client.engine):
            return super().columns(table)
        columns = ((stored_name(engine.dialect, each["name"]), each["type"]) for each in self._columns(table))
        return [Column(name, "" if isinstance(kind, sa.types.NullType) else str(kind)) for name, kind in columns]

    def primary_key(self, table: TableName) -> list[str]:
        with self._client.catalog() as catalog:
            key = catalog.get_pk_constraint(table.name, _schema(table))
            return [stored_name(catalog.dialect, name) for name in key["constrained_columns"]]

    def _columns(self, table: TableName) -> Sequence[Any]:
        # SQLAlchemy warns of each type that it does not know.
        with self._client.catalog() as catalog, warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            return catalog.get_columns(table.name, _schema(table))


def _admit(types: Sequence[ColumnType], columns: Sequence[Sequence[Any]]) -> None:
    for column_type, values in zip(types, columns, strict=True):
        column_type.admit(values)


def _schema(table: TableName) -> str | None:
    return ".".join(table.parts[:-1]) or None


def _type_of_class(kind: type) -> pa.DataType | None:
    return next((arrow for python, arrow in _TYPES.items() if issubclass(kind, python)), None)


class ColumnType:
    """A column's type widens as its values are seen. The streams of one extraction share it, across threads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.expected: pa.DataType = pa.null()  # This stands until a value is seen.
        self._seen: pa.DataType | None = None
        self._lock = threading.Lock()

    @property
    def field(self) -> pa.Field:
        kind = self._seen or self.expected
        if not pa.types.is_decimal(kind):
            return pa.field(self.name, kind)
        # Spare digits save reading the rows again each time that they reach a further power of ten.
        precision = max(kind.precision, min(_ROOMY_DIGITS + kind.scale, _COMMON_DIGITS))
        return pa.field(self.name, decimal_type(precision - kind.scale, kind.scale), metadata=MEASURED)

    def admit(self, values: Sequence[Any]) -> None:
        for kind in dict.fromkeys(map(type, values)):
            if kind is not type(None):
                alike = [value for value in values if type(value) is kind]
                with self._lock:
                    for needed, value in self._samples(alike):
                        self._seen = self._widened(self._seen, needed, value)

    def _samples(self, alike: list[Any]) -> list[tuple[pa.DataType, Any]]:
        """Return the types that values of one class need, each with a value that needs it."""
        first = alike[0]
        if (kind := _type_of_class(type(first))) is None:
            raise unfit(self.name, first, f"a {type(first).__name__}, which has no exact column type", CAST_REMEDY)
        if isinstance(first, datetime | time):
            zoned = {value.tzinfo is not None: value for value in alike}
            if isinstance(first, time) and True in zoned:
                raise unfit(self.name, str(zoned[True]), "a time of day with a zone", CAST_REMEDY)
            if self.expected == ARROW_INSTANT and False in zoned:
                raise unfit(self.name, str(zoned[False]), "whose zone the driver has dropped", CAST_REMEDY)
            return [(ARROW_INSTANT if has_zone else kind, value) for has_zone, value in zoned.items()]
        if isinstance(first, Decimal) or (kind == pa.int64() and not (min(alike) in _INT64 and max(alike) in _INT64)):
            return self._decimal_samples(list(map(Decimal, alike)))
        # SQLite stores 5.0 as an integer, and its column is no narrower for that.
        return [(pa.float64() if kind == pa.int64() and self.expected == pa.float64() else kind, first)]

    def _decimal_samples(self, numbers: list[Decimal]) -> list[tuple[pa.DataType, Any]]:
        if odd := list(filterfalse(Decimal.is_finite, numbers)):
            raise unfit(self.name, odd[0], "which a decimal column cannot keep", CAST_REMEDY)
        largest = max(numbers, key=Decimal.adjusted)
        # Asking each for its exponent is slow, and most columns have only one.
        unlike = [numbers[0], *filterfalse(numbers[0].same_quantum, numbers)]
        finest = min(unlike, key=lambda number: int(number.as_tuple().exponent))
        return [
            (self._decimal(max(1, number.adjusted() + 1), max(0, -int(number.as_tuple().exponent)), number), number)
            for number in (largest, finest)
        ]

    def _decimal(self, whole: int, scale: int, value: Any) -> pa.DataType:
        if whole + scale > MAX_DIGITS:
            raise unfit(self.name, value, f"with which it needs more than {MAX_DIGITS} digits", CAST_REMEDY)
        return decimal_type(whole, scale)

    def _widened(self, seen: pa.DataType | None, needed: pa.DataType, value: Any) -> pa.DataType:
        both = (seen or needed, needed)
        are_exact = all(kind == pa.int64() or pa.types.is_decimal(kind) for kind in both)
        if are_exact and any(map(pa.types.is_decimal, both)):
            scale = max(getattr(kind, "scale", 0) for kind in both)
            whole = max(_INT64_DIGITS if kind == pa.int64() else kind.precision - kind.scale for kind in both)
            return self._decimal(whole, scale, value)
        if both[0] == needed:
            return needed
        if set(both) == {pa.int64(), pa.float64()}:
            return pa.float64()
        raise unfit(self.name, value, f"among values of type {seen}", CAST_REMEDY)
