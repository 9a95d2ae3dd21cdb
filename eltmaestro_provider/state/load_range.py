"""The range of rows that one task is to load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from eltmaestro_provider.state.position import Position
from eltmaestro_provider.windows.compute import Times
from eltmaestro_provider.windows.cycles import Cycle
from eltmaestro_provider.windows.names import STARTS
from eltmaestro_provider.windows.walltime import EPOCH


@dataclass(frozen=True)
class LoadRange:
    """The positions before and after the rows, and what may have left some of them out."""

    start: Position
    end: Position
    cycle: Cycle
    starts_used: Times
    """The START variables that choose the rows, with their values."""
    marks_used: Sequence[str]
    at_window_end: Position
    """The position from which a load would start at this run's ENDs."""
    is_narrowed: bool
    """Whether an override, a past clock or a missing input may have left rows out."""
    is_filtered: bool
    """Whether it may also have left out rows inside the window."""
    is_past: bool = False
    """Whether it is a reload or a replay, whose rows may be older than those in the table."""
    ends_early: bool = False
    """Whether it is a replay, or a person has moved an END back."""
    is_overridden: bool = False
    """Whether a person chose where the window starts."""
    file_stages: Mapping[str, int] = field(default_factory=dict)
    """The stages of new files that the task reads whole, each with its latest checkpoint."""
    lowest: Mapping[str, str] = field(default_factory=dict)
    """The lowest values among the rows of those stages, as in `Position`."""

    @property
    def first_time(self) -> datetime:
        return min(self.starts_used.values(), default=EPOCH)

    @property
    def is_from_epoch(self) -> bool:
        """Whether the rows are chosen from the very beginning, although nobody asked for that."""
        is_at_start = self.first_time == EPOCH if self.starts_used else bool(self.marks_used) and not self.start.marks
        return is_at_start and not self.is_overridden

    def reaches_back_to(self, needed: Position) -> bool:
        wanted = needed.times
        has_older_marks = needed.clock is not None and (self.start.clock is None or self.start.clock < needed.clock)
        has_marks = has_older_marks or all(self.start.marks.get(n) == needed.marks.get(n) for n in self.marks_used)
        return has_marks and all(start <= wanted[name] for name, start in self.starts_used.items())

    def held_back(self, safe: datetime | None) -> LoadRange:
        """The range, with an end from which the next load finds the rows stamped from that wall time on, or any."""
        if safe is None:
            return replace(self, is_narrowed=True)
        safe = max(safe, EPOCH)
        end = self.end.back_to(Position.at(dict.fromkeys(STARTS, safe), ZoneInfo(self.start.zone)), self.cycle)
        return replace(self, end=replace(end, through=min(end.through, max(safe, self.start.through))))

    def rewound(self, position: Position) -> Position:
        """The position that is left once the rows of this window are gone."""
        position = position.in_zone(ZoneInfo(self.start.zone))
        if not (self.starts_used or self.marks_used):
            return Position()
        through = min(position.through, self.first_time if self.starts_used else self.start.through)
        marks = self.start.marks if self.marks_used else position.marks
        return replace(position.back_to(self.start, self.cycle), through=through, marks=marks)
