"""What a load is asked to do, and what it did."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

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


@dataclass(frozen=True)
class Templates:
    """The `$QUERY_*` statements of system.cfg, with the tokens that a load fills still in them."""

    by_name: Mapping[str, str]

    def fill(self, name: str, **tokens: str) -> str:
        return re.sub(r"\$([A-Z_]+)", lambda match: tokens.get(match[1], match[0]), self.by_name[name])


TEMPLATE_NAMES = ("QUERY_CTAS", "QUERY_TRUNCATE", "QUERY_ADD_COLUMN")


@dataclass(frozen=True)
class Load:
    table: TableName
    mode: Mode
    templates: Templates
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
