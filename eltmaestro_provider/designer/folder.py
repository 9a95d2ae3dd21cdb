"""A `JobFolder` is the folder that the designer was opened on. Every file that it reads or writes is inside it."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.files import JobFiles, read_bytes


class ChangedOnDisk(EltError):
    """The file is not the one that the page last saw."""


class JobPath(BaseModel):
    path: str


class Draft(JobPath):
    """A draft is a job's text as it stands in the page, saved or not."""

    text: str


def revision_of(content: bytes) -> str:
    return sha256(content).hexdigest()


@dataclass(frozen=True)
class JobFolder:
    root: Path

    def job_path(self, name: str) -> Path:
        """Return the job file with this path in the folder, and refuse any other path."""
        path = self.root / name
        if path.suffix.lower() != ".xml" or not path.resolve().is_relative_to(self.root):
            raise EltError(f"{name} is not a job file in {self.root}")
        return path

    def read(self, name: str) -> bytes:
        return read_bytes(self.job_path(name), name)

    def text_of(self, content: bytes) -> str:
        """Return a job file's text as the page edits it."""
        return content.decode().replace("\r\n", "\n")

    def content_of(self, draft: Draft) -> bytes:
        """Return the bytes that saving the draft would write."""
        return draft.text.encode()

    def files_of(self, draft: Draft) -> JobFiles:
        """Return the job's files, with the draft in place of the saved file."""
        path = self.job_path(draft.path)
        return JobFiles(path.parent, {path.name: self.content_of(draft)})


def _folder(request: Request) -> JobFolder:
    folder: JobFolder = request.app.state.folder
    return folder


InFolder = Annotated[JobFolder, Depends(_folder)]
