"""Arrow batches as the CSV that COPY reads. The server parses each value, so none can land in the wrong type."""

from __future__ import annotations

import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from eltmaestro_provider.errors import EltError

_TYPES = {
    pa.null(): "text",
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.uint8(): "smallint",
    pa.uint16(): "integer",
    pa.uint32(): "bigint",
    pa.uint64(): "numeric(20)",
    pa.float16(): "real",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.large_string(): "text",
    pa.string_view(): "text",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.uuid(): "uuid",
    pa.json_(): "json",
}
_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False, batch_size=8192)


def column_type(field: pa.Field) -> str:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if kind in _TYPES:
        return _TYPES[kind]
    if pa.types.is_decimal(kind):
        return "numeric"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    if pa.types.is_time(kind):
        return "time"
    if pa.types.is_duration(kind):
        return "interval"
    if _is_binary(kind):
        return "bytea"
    if _is_list(kind) and not pa.types.is_nested(kind.value_type):
        return column_type(field.with_type(kind.value_type)) + "[]"
    raise EltError(
        f"column {field.name} is of type {kind}, which PostgreSQL has no match for",
        "flatten it, or store it as JSON text, before loading the file",
    )


def csv_bytes(batch: pa.RecordBatch) -> memoryview:
    columns = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        try:
            columns.append(_writable(column))
        except pa.ArrowInvalid as error:
            raise EltError(f"column {field.name} holds a value that PostgreSQL cannot keep: {error}") from None
    sink = io.BytesIO()
    pyarrow.csv.write_csv(pa.record_batch(columns, names=batch.schema.names), sink, _NO_HEADER)
    return sink.getbuffer()


def _writable(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _writable(column.dictionary_decode())
    if kind == pa.uuid():
        return _hex(column.storage)
    if isinstance(kind, pa.BaseExtensionType):
        return _writable(column.storage)
    # These casts refuse to drop nanoseconds, which the server would round away.
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", "UTC" if kind.tz else None))
    if pa.types.is_time(kind):
        return column.cast(pa.time64("us"))
    if pa.types.is_duration(kind):
        return _enclosed("", column.cast(pa.duration("us")).cast(pa.int64()).cast(pa.string()), " microseconds")
    if _is_binary(kind):
        return _enclosed("\\x", _hex(column), "")
    if _is_list(kind):
        return _array_literals(column.cast(pa.list_(kind.value_type)))
    return column.cast(pa.string()) if kind in (pa.string_view(), pa.float16()) else column


def _array_literals(lists: pa.Array) -> pa.Array:
    items = _writable(lists.values).cast(pa.string())
    quoted = _enclosed('"', pc.replace_substring_regex(items, r'(["\\])', r"\\\1"), '"').fill_null("NULL")
    offsets = pa.concat_arrays([lists.offsets])  # A copy, since a mask cannot go with a slice.
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, quoted, mask=lists.is_null()), ",")
    return _enclosed("{", joined, "}")


def _enclosed(before: str, texts: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(before, texts, after, "")


def _hex(column: pa.Array) -> pa.Array:
    # Arrow has no hex kernel, so the value buffer is encoded whole and the offsets are doubled.
    binary = pa.concat_arrays([column.cast(pa.binary())])
    validity, offsets, data = binary.buffers()
    starts = pa.Array.from_buffers(pa.int32(), len(binary) + 1, [None, offsets])
    doubled = pc.add_checked(starts, starts)
    digits = pa.py_buffer(memoryview(data or b"").hex().encode())
    return pa.Array.from_buffers(pa.string(), len(binary), [validity, doubled.buffers()[1], digits])


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(kind))


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
