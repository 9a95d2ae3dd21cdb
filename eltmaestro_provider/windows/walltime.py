"""Wall times: zoneless datetimes, read in a job's zone."""

from __future__ import annotations

import re
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from eltmaestro_provider.errors import EltError, nearest

EPOCH = datetime(1970, 1, 1)
SECOND = timedelta(seconds=1)

_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:(?:\s+|T)(\d{1,2})(.*))?", re.IGNORECASE)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        match = nearest(name, available_timezones())
        if match and match.casefold() == name.casefold():
            return ZoneInfo(match)
        remedy = f"did you mean {match}?" if match else "use a name such as UTC or Europe/Berlin"
        raise EltError(f"unknown time zone {name!r}", remedy) from None


def wall_time(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, microsecond=0, fold=0)


def instant_of(moment: datetime, zone: ZoneInfo) -> datetime:
    """A repeated wall time means its first pass."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def settled_time(instant: datetime, zone: ZoneInfo) -> datetime:
    """The latest wall time that will not come again.

    In the first pass of an hour that daylight saving repeats, that is one second before the hour: zoneless
    rows of the second pass are still to come, and databases read the hour's own start as the second pass.
    """
    wall = wall_time(instant, zone)
    if instant.astimezone(zone).fold or not _repeats(wall, zone):
        return wall
    earlier = wall.replace(second=0)
    while _repeats(earlier - SECOND, zone):
        earlier -= timedelta(minutes=1)
    return earlier - SECOND


def _repeats(wall: datetime, zone: ZoneInfo) -> bool:
    return wall.replace(tzinfo=zone, fold=0).timestamp() < wall.replace(tzinfo=zone, fold=1).timestamp()


def carried_over(wall: datetime, old: ZoneInfo, new: ZoneInfo) -> datetime:
    """The earlier reading of a time after a change of zone, so neither zoned nor zoneless rows are missed."""
    if old.key == new.key or wall <= EPOCH:
        return wall
    return min(wall, settled_time(instant_of(wall, old), new))


def parse_timestamp(text: str) -> datetime:
    """A date or timestamp with the year first; it has a zone only if the text has an offset."""
    if match := _YEAR_FIRST.fullmatch(text.strip()):
        year, month, day, hour, rest = match.groups()
        time = f"T{hour:0>2}{rest.upper().replace(' ', '').replace('UTC', 'Z')}" if hour else ""
        try:
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{time}")
        except ValueError:
            pass
    raise EltError(f"{text!r} is not a date or timestamp", "write it as yyyy-MM-dd or yyyy-MM-dd HH:mm:ss")


def parse_wall_time(text: str, zone: ZoneInfo) -> datetime:
    moment = parse_timestamp(text)
    if moment.tzinfo and not MINYEAR < moment.year < MAXYEAR:
        raise EltError(f"{text!r} is too near the calendar's edge to change zones", "leave out the offset")
    return moment.astimezone(zone).replace(tzinfo=None, fold=0) if moment.tzinfo else moment


def format_time(wall: datetime) -> str:
    if wall.microsecond % 1000:
        return wall.isoformat(" ", "microseconds")
    return wall.isoformat(" ", "milliseconds" if wall.microsecond else "seconds")
