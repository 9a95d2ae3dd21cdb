"""One file on disk: its name in messages, its format and its content."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.transfer.options import FileFormat

BLOCK_BYTES = 4 << 20
MAX_COLUMNS = 20_000
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".psv", ".txt"), FileFormat.CSV),
    **dict.fromkeys((".parquet", ".pq"), FileFormat.PARQUET),
}


class Source:
    def __init__(self, path: Path, base: Path | None) -> None:
        self.path = path
        self.name = str(path.relative_to(base) if base and path.is_relative_to(base) else path)
        self.compression = _COMPRESSIONS.get(path.suffix.lower())
        self.extension = (path.with_suffix("") if self.compression else path).suffix.lower()
        self._version = self._size_and_time()
        if self._version[0] == 0:
            raise self.fault("the file is empty (0 bytes)", "check what wrote it, or leave it out of path=")

    def fault(self, cause: str, remedy: str, line: int | None = None) -> EltError:
        return EltError(f"{self.name}{f':{line}' if line else ''}: {cause}", remedy)

    def format(self) -> FileFormat:
        if self.extension not in _FORMATS:
            raise self.fault("the name does not tell the file's format", 'set format="csv" or format="parquet"')
        return _FORMATS[self.extension]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            raise self.fault(f"cannot read the file: {reason}", "check that it is whole, and its format") from error

    def blocks(self) -> Iterator[bytes]:
        with self.reading(), pa.input_stream(self.path, compression=self.compression) as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block

    def text(self, encoding: str) -> Iterator[str]:
        try:
            yield from codecs.iterdecode(self.blocks(), encoding)
        except UnicodeError as error:
            remedy = 'set encoding= to the one it was saved in, such as "cp1252" or "utf-16"'
            raise self.fault(f"the file is not {encoding} text", remedy) from error

    def require_unchanged(self) -> None:
        """Types come from one reading and rows from another, so both must see the same file."""
        if self._size_and_time() != self._version:
            raise self.fault("the file changed while it was read", "run again once it is complete")

    def column_keys(self, names: Iterable[str], line: int | None = None) -> dict[str, str]:
        """The trimmed names, under the keys by which columns match across files."""
        keyed: dict[str, str] = {}
        for name in map(str.strip, names):
            if name.casefold() in keyed:
                raise self.fault(f"two columns are named {shown(name)}", "give each its own name", line)
            keyed[name.casefold()] = name
        return keyed

    def require_width(self, columns: int, line: int | None = None) -> None:
        if columns > MAX_COLUMNS:
            raise self.fault(f"the file has more than {MAX_COLUMNS:,} columns", "split it into narrower files", line)

    def _size_and_time(self) -> tuple[int, int]:
        with self.reading():
            status = self.path.stat()
        return status.st_size, status.st_mtime_ns


def shown(value: str) -> str:
    return repr(value if len(value) <= 60 else f"{value[:57]}...")
