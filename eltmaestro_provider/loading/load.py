"""What a load is asked to do, and what it did."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from eltmaestro_provider.platforms.platform import TableName


class Mode(StrEnum):
    OVERWRITE = "overwrite"
    APPEND = "append"
    MERGE = "merge"
    WINDOW = "window"


@dataclass(frozen=True)
class Order:
    column: str
    descending: bool = False


@dataclass(frozen=True)
class Window:
    column: str
    start: datetime | None
    """None for a first load, which has no lower bound."""
    end: datetime


class FillTemplate(Protocol):
    def __call__(self, name: str, /, **tokens: str) -> str:
        """A statement of system.cfg, with tokens such as `$TARGET` filled."""


@dataclass(frozen=True)
class Load:
    table: TableName
    mode: Mode
    template: FillTemplate
    keys: tuple[str, ...] = ()
    order: tuple[Order, ...] = ()
    window: Window | None = None

    @property
    def is_repeatable(self) -> bool:
        return self.mode is not Mode.APPEND or bool(self.keys)


@dataclass
class Changes:
    read: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __str__(self) -> str:
        counts = {"inserted": self.inserted, "updated": self.updated, "deleted": self.deleted}
        return ", ".join(f"{count:,} {verb}" for verb, count in counts.items() if count) or "no change"
