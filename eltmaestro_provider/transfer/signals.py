"""What a stream tells its reader, or raises. Kept free of pyarrow, which a load within a platform never needs."""

from __future__ import annotations

from enum import IntEnum, auto

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.storage.store import StoredFile


class Inferred(IntEnum):
    """What was found in a column whose type comes from its values. Of several inputs, the highest counts."""

    NOTHING = auto()
    VALUES = auto()
    JSON = auto()


class Retyped(Exception):
    """A late value has changed the stream's schema. What was written must be undone, and the stream read again."""


class FileFault(EltError):
    """The content of one file is at fault, so reading it again will not help."""

    def __init__(self, file: StoredFile, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.file = file
