"""Where months, quarters and years begin, in the civil calendar or a fiscal one."""

from __future__ import annotations

import calendar
import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from itertools import accumulate

from eltmaestro_provider.errors import EltError, suggest

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEK_PATTERNS = ("4-4-5", "4-5-4", "5-4-4")


@dataclass(frozen=True)
class FiscalCalendar:
    month: int = 1
    day: int = 1
    weeks: tuple[int, ...] = ()
    weekday: int = 0

    @classmethod
    def parse(cls, year_start: str, weeks: str = "", week_start: str = "monday") -> FiscalCalendar:
        match = re.fullmatch(r"(\d{1,2})-(\d{1,2})", year_start.strip())
        month, day = map(int, match.groups()) if match else (0, 0)
        if not (1 <= month <= 12 and 1 <= day <= calendar.monthrange(2000, month)[1]):
            raise EltError(f"fiscal_year_start is {year_start!r}", "write it as MM-DD, such as 04-01")
        if weeks and weeks not in _WEEK_PATTERNS:
            raise EltError(f"fiscal_weeks is {weeks!r}", f"use one of {', '.join(_WEEK_PATTERNS)}")
        if week_start.lower() not in WEEKDAYS:
            raise EltError(f"fiscal_week_start is {week_start!r}", suggest(week_start, WEEKDAYS))
        return cls(month, day, tuple(map(int, weeks.split("-"))) if weeks else (), WEEKDAYS.index(week_start.lower()))

    def begins_period(self, day: date, months: int) -> bool:
        """Whether a period of 1, 3 or 12 months begins on this day."""
        return any(day in _month_starts(self, day.year + offset)[::months] for offset in (-1, 0, 1))


def day_of_month(year: int, month: int, day: int) -> date:
    """Months past December run into the next year, and a day past the month's end means its last."""
    year, month = year + (month - 1) // 12, (month - 1) % 12 + 1
    return date(year, month, min(day, calendar.monthrange(year, month)[1]))


@lru_cache(maxsize=256)
def _month_starts(fiscal: FiscalCalendar, year: int) -> tuple[date, ...]:
    if not fiscal.weeks:
        return tuple(day_of_month(year, fiscal.month + offset, fiscal.day) for offset in range(12))
    nominal = day_of_month(year, fiscal.month, fiscal.day)
    first = nominal + timedelta(days=(fiscal.weekday - nominal.weekday() + 3) % 7 - 3)
    # The last month runs to the next year's start, so it takes the 53rd week when there is one.
    return tuple(first + timedelta(weeks=weeks) for weeks in accumulate((fiscal.weeks * 4)[:11], initial=0))
