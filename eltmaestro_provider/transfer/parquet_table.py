"""Several Parquet files as one table."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from eltmaestro_provider.transfer.source import Source

_BATCH_ROWS = 32_768
_BUFFER_BYTES = 1 << 20


class ParquetTable:
    def __init__(self, sources: Sequence[Source], text_columns: Collection[str]) -> None:
        self._sources = sources
        self._fields: dict[str, pa.Field] = {}
        for source in sources:
            with _opened(source) as file:
                schema = file.schema_arrow
            source.require_width(len(schema))
            for (key, name), own in zip(source.column_keys(schema.names).items(), schema.types, strict=True):
                own = own.value_type if pa.types.is_dictionary(own) else own
                field = self._fields.get(key, pa.field(name, own))
                common = _common_type(field.type, own)
                if common is None and key not in text_columns:
                    cause = f"column {name} is {own} here, but {field.type} in the files before it"
                    raise source.fault(
                        cause, f'load them in separate steps, or add <column name="{name}" type="text"/>'
                    )
                self._fields[key] = field.with_type(pa.string() if common is None else common)
        self.schema = pa.schema(self._fields.values())

    def batches(self) -> Iterator[pa.RecordBatch]:
        for source in self._sources:
            source.require_unchanged()
            with _opened(source) as file:
                keys = source.column_keys(file.schema_arrow.names)
                for batch in file.iter_batches(_BATCH_ROWS):
                    own = dict(zip(keys, batch.columns, strict=True))
                    columns = [
                        _cast(source, own[key], field) if key in own else pa.nulls(len(batch), field.type)
                        for key, field in self._fields.items()
                    ]
                    yield pa.record_batch(columns, schema=self.schema)


@contextmanager
def _opened(source: Source) -> Iterator[pq.ParquetFile]:
    with source.reading(), ExitStack() as stack:
        content: object = source.path
        if source.compression:
            # Parquet is read from its end, which a compressed stream cannot seek to.
            content = unpacked = stack.enter_context(tempfile.TemporaryFile())
            unpacked.writelines(source.blocks())
        yield stack.enter_context(pq.ParquetFile(content, buffer_size=_BUFFER_BYTES, pre_buffer=False))


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A type that holds both without loss."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    both = (first, second)
    if all(pa.types.is_integer(t) or pa.types.is_decimal(t) for t in both) and any(
        pa.types.is_decimal(t) or t == pa.uint64() for t in both
    ):
        scale = max(getattr(t, "scale", 0) for t in both)
        whole = max(t.precision - t.scale if pa.types.is_decimal(t) else 20 if t == pa.uint64() else 19 for t in both)
        return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else None
    if any(map(pa.types.is_floating, both)):
        # An integer past 2**53 fails the cast; a decimal would be rounded without a word.
        return pa.float64() if all(pa.types.is_floating(t) or pa.types.is_integer(t) for t in both) else None
    if all(pa.types.is_timestamp(t) and t.tz for t in both):
        first, second = (pa.timestamp(t.unit, "UTC") for t in both)
    if any(map(pa.types.is_nested, both)):
        promotion = "default"  # "permissive" would turn nested decimals into floats
    elif any(t in (pa.string(), pa.large_string(), pa.string_view()) for t in both):
        return pa.large_string() if {*both} <= {pa.string(), pa.large_string(), pa.string_view()} else None
    else:
        promotion = "permissive"
    try:
        schemas = [pa.schema([("column", t)]) for t in (first, second)]
        return pa.unify_schemas(schemas, promote_options=promotion).types[0]
    except pa.ArrowException:
        return None


def _cast(source: Source, values: pa.Array, field: pa.Field) -> pa.Array:
    try:
        return values.cast(field.type)
    except pa.ArrowException as error:
        cause = f"column {field.name} does not fit {field.type}, the type it shares with the other files: {error}"
        raise source.fault(cause, "load them in separate steps") from error
