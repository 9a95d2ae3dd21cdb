"""Read local CSV or Parquet files as one table of Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from eltmaestro_provider.transfer.csv_table import CsvTable
from eltmaestro_provider.transfer.options import FileFormat, FileOptions
from eltmaestro_provider.transfer.parquet_table import ParquetTable
from eltmaestro_provider.transfer.source import Source


@dataclass(frozen=True)
class FileRows:
    """Each call of `batches` reads the files anew. Unlike a RecordBatchReader, it lets an EltError through."""

    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]


def read_files(
    paths: Sequence[Path], options: FileOptions, text_columns: Collection[str] = (), base: Path | None = None
) -> FileRows:
    """`text_columns` are casefolded names to leave as text; messages show paths relative to `base`."""
    sources = [Source(path, base) for path in paths]
    table: CsvTable | ParquetTable
    if (options.format or _shared_format(sources)) == FileFormat.CSV:
        table = CsvTable(sources, options, text_columns)
    else:
        table = ParquetTable(sources, text_columns)
    return FileRows(table.schema, table.batches)


def _shared_format(sources: Sequence[Source]) -> FileFormat:
    first = sources[0]
    for source in sources:
        if source.format() != first.format():
            cause = f"the file is {source.format()}, but {first.name} is {first.format()}"
            raise source.fault(cause, "read each format in its own step")
    return first.format()
