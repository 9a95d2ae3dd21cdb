"""The six grains of the cutoff windows."""

from __future__ import annotations

from datetime import datetime, time, timedelta
from enum import StrEnum

from eltmaestro_provider.windows.walltime import SECOND


class Grain(StrEnum):
    HOUR = "HOUR"
    DAY = "DAY"
    WEEK = "WEEK"
    MONTH = "MONTH"
    QUARTER = "QUARTER"
    YEAR = "YEAR"

    def floor(self, wall: datetime) -> datetime:
        midnight = datetime.combine(wall.date(), time())
        match self:
            case Grain.HOUR:
                return midnight.replace(hour=wall.hour)
            case Grain.DAY:
                return midnight
            case Grain.WEEK:
                return midnight - timedelta(days=wall.weekday())
            case Grain.MONTH:
                return midnight.replace(day=1)
            case Grain.QUARTER:
                return midnight.replace(month=wall.month - (wall.month - 1) % 3, day=1)
            case Grain.YEAR:
                return midnight.replace(month=1, day=1)

    def look_back(self, wall: datetime) -> datetime:
        """The start of the period before the one that holds this time."""
        return self.floor(self.floor(wall) - SECOND)
