"""The files that make up a job, read from disk or from the version that a run stored."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from pathlib import Path

from eltmaestro_provider.errors import EltError, Location

MAX_FILE_BYTES = 16 * 1024 * 1024


def read_bytes(path: Path, shown: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise EltError(f"cannot read {shown}: {error.strerror}", "correct the path") from None
    if len(content) > MAX_FILE_BYTES:
        raise EltError(f"the file is past the limit of {MAX_FILE_BYTES // 2**20} MB", "split it", Location(shown))
    return content


def decode(content: bytes, shown: str) -> str:
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        where = Location(shown, content.count(b"\n", 0, error.start) + 1)
        raise EltError("the text is not UTF-8", "save the file as UTF-8", where) from None


def read_text(path: Path, shown: str) -> str:
    return decode(read_bytes(path, shown), shown)


class JobFiles:
    """Names are relative to the top job's folder. A file is read once, so all that use it see one version."""

    def __init__(self, folder: Path, stored: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.contents = {name: base64.b64decode(content) for name, content in (stored or {}).items()}

    def shown(self, name: str) -> str:
        return os.path.normpath(self.folder / name)

    def read(self, name: str) -> bytes:
        name = os.path.normpath(name)
        if name not in self.contents:
            self.contents[name] = read_bytes(self.folder / name, self.shown(name))
        return self.contents[name]

    def add(self, name: str, content: bytes) -> None:
        """A file that exists only in memory."""
        self.contents[name] = content

    def stored(self) -> dict[str, str]:
        """Bytes, as base64: an XML file declares its own encoding."""
        return {name: base64.b64encode(content).decode() for name, content in self.contents.items()}
