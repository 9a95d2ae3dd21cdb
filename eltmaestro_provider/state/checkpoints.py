"""The warehouse's record of what each feed has loaded.

Entries are only ever added, and each table's are numbered in the order of their commits.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from eltmaestro_provider.state.position import Position, PositionKind

# Some platforms store an empty text as NULL.
NOTHING = "-"


class Kind(StrEnum):
    CHECKPOINT = "checkpoint"
    FILE = "file"
    MOVED = "moved"
    """Another feed has taken over this one's checkpoint."""
    VOID = "void"
    """The table has lost its rows, so no earlier entry holds."""
    INTENT = "intent"
    """Without transactions: the checkpoint that an append is about to earn."""
    DONE = "done"
    """A person has found that the intended append happened."""
    CANCELLED = "cancelled"
    PIECE = "piece"
    """Part of a text that is too long for its column."""
    TYPES = "types"
    """The columns whose types a load chose."""


@dataclass(frozen=True)
class Checkpoint:
    feed: str = NOTHING
    item: str = NOTHING
    job: str = NOTHING
    step: str = NOTHING
    run_uuid: str = NOTHING
    attempt: int = 0
    fence: int = 0
    rows: int | None = 0
    chosen_by: str = PositionKind.ALL
    start: Position = field(default_factory=Position)
    end: Position = field(default_factory=Position)
    number: int = 0
    kind: Kind = Kind.CHECKPOINT
    origin: str = ""
    """The feed that the loaded files are recorded under: this one, or one whose checkpoint it took over."""
    batch: str = ""
    path: Sequence[str] = ()
    sources: Sequence[str] = ()
    definition: str = ""
    adds_rows: bool = False
    has_rows: bool = False
    """Whether the table had any row after the commit."""
    receipt_for: str | None = None
    """Set if the commit ends the task's work (empty), or that of one step of its Easy SQL script."""
    events: Sequence[int] = ()
    """When the try started, in the events of each run from the top job's down to its own."""
    is_rewind: bool = False
    """A delete has moved the feed back, from `start` to `end`."""
    is_seed: bool = False
    passes_end: bool = False
    """Whether the load took the rows after its window's end too."""
    holds_from: str = ""
    """If the load replaced the table with only its own range: when that starts, in ISO 8601."""
    count_before: int = 0
    """For an intent: how many rows the table had."""
    count_added: int = 0


@dataclass(frozen=True)
class FileRecord:
    location: str
    version: str
    digest: str
    made_at: str
    """ISO 8601, in UTC."""
    run_uuid: str
    is_bad: bool = False
    load_number: int | None = None
    """The number of the checkpoint that loaded it, which is by default the one that it is written with."""


@dataclass(frozen=True)
class FeedState:
    """All that one feed needs to know of its table's entries."""

    last_number: int = 0
    void_number: int = 0
    newest: Checkpoint | None = None
    """The table's latest checkpoint that holds, whichever feed it belongs to."""
    own: Checkpoint | None = None
    """The feed's latest entry, whether or not it holds."""
    of_run: Sequence[Checkpoint] = ()

    @property
    def checkpoint(self) -> Checkpoint | None:
        holds = self.own and self.own.kind is Kind.CHECKPOINT and self.own.number > self.void_number
        return self.own if holds else None


def digest_of(*parts: object, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:length]
