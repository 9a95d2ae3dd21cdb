"""The instants at which a cycle's boundaries come, in a zone whose clocks may change."""

from __future__ import annotations

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from eltmaestro_provider.windows.cycles import Cycle
from eltmaestro_provider.windows.walltime import SECOND, settled_time, wall_time


def _instants(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """Two for a wall time that repeats. One that is skipped comes with the jump, as databases read it."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return [first, second] if first < second else [first]


def firing_after(instant: datetime, cycle: Cycle, zone: ZoneInfo) -> datetime:
    # From the first pass of a repeated hour, the next boundary may be an earlier wall time of the second pass.
    boundaries = {cycle.following(wall_time(instant, zone)), cycle.following(settled_time(instant, zone))}
    return min(moment for wall in boundaries for moment in _instants(wall, zone) if moment > instant)


def latest_firing(instant: datetime, cycle: Cycle, zone: ZoneInfo) -> datetime:
    """The latest firing at or before the instant."""
    boundary = cycle.floor(wall_time(instant, zone))
    while not (past := [moment for moment in _instants(boundary, zone) if moment <= instant]):
        boundary = cycle.floor(boundary - SECOND)
    return max(past)
