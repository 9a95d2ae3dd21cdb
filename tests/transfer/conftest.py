from pathlib import Path

import pyarrow as pa
import pytest

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.transfer.files import read_files
from eltmaestro_provider.transfer.options import FileOptions


@pytest.fixture
def read(tmp_path: Path):
    """Write the contents to a.csv, b.csv and so on, and read them as one table."""

    def read(*contents, suffix=".csv", text_columns=(), **options) -> pa.Table:
        paths = [tmp_path / f"{letter}{suffix}" for letter, _ in zip("abcd", contents, strict=False)]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        rows = read_files(paths, FileOptions(**options), text_columns, base=tmp_path)
        return pa.Table.from_batches(rows.batches(), rows.schema)

    return read


@pytest.fixture
def refusal(read):
    def refusal(*contents, **options) -> str:
        with pytest.raises(EltError) as caught:
            read(*contents, **options)
        return str(caught.value)

    return refusal
