"""Refusing a value that its column would round, cut or misread. Databases do all three without a word."""

from __future__ import annotations

import math

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.platforms.columns import NUMBERS, TIMES, Column, Family
from eltmaestro_provider.platforms.session import DatabaseError, Session

_SHOWN_LENGTH = 60


def converted(value: str, source: Column, target: Column) -> str:
    """SQL for the value in the target's type."""
    if source.type == target.type:
        return value
    if source.family is Family.FLOAT and target.family is Family.DECIMAL:
        # PostgreSQL's direct cast keeps only 15 digits.
        value = _text(value)
    return f"CAST({value} AS {target.type})"


def is_widening(narrow: Column, wide: Column) -> bool:
    """Whether the second type holds every value of the first, and more."""
    return (
        narrow.family is not Family.NULL
        and always_fits(narrow, wide)
        and not always_fits(wide, narrow)
        and (narrow.family is wide.family or (narrow.family, wide.family) == (Family.INTEGER, Family.DECIMAL))
    )


def always_fits(source: Column, target: Column) -> bool:
    """Whether the types alone show that no value can be changed or refused."""
    families = (source.family, target.family)
    if source.type == target.type or source.family is Family.NULL:
        return True
    if target.family is Family.TEXT:
        return target.size is None or (source.family is Family.TEXT and (source.size or math.inf) <= target.size)
    if source.family in NUMBERS and target.family in NUMBERS:
        return _number_fits(source, target)
    if source.family in (Family.TIMESTAMP, Family.ZONED) and target.family in (Family.TIMESTAMP, Family.ZONED):
        return source.second_digits <= target.second_digits
    return families in ((Family.DATE, Family.TIMESTAMP), (Family.DATE, Family.ZONED), (Family.JSON, Family.JSON))


def _number_fits(source: Column, target: Column) -> bool:
    if source.family is Family.FLOAT:
        return target.is_double or (target.family is Family.DECIMAL and target.size is None)
    (whole, scale), (room, target_scale) = source.digits, target.digits
    if target.family is Family.FLOAT:
        return whole + scale <= (15 if target.is_double else 6)
    if target.family is Family.INTEGER:
        # Not every number with as many digits as an integer type's largest fits that type.
        is_unsigned = target.type.lower().startswith("u")
        return scale == 0 and whole < room and not (is_unsigned and not source.type.lower().startswith("u"))
    return whole <= room and scale <= target_scale


def require_fit(session: Session, table: str, source: Column, target: Column) -> None:
    if always_fits(source, target):
        return
    value = session.platform.quote(source.name)
    changed = _changed(session, value, source, target)
    remedy = "change the column's type, or convert the value in a query"
    try:
        misfit = session.rows(f"SELECT {_text(value)} FROM {table} WHERE {value} IS NOT NULL AND ({changed}) LIMIT 1")
    except DatabaseError as error:
        raise EltError(f"a value does not fit column {target.name} ({target.type}): {error.cause}", remedy) from None
    if misfit:
        # A long value is not shown in part: half a secret could not be masked.
        text = misfit[0][0]
        shown = repr(text) if len(text) <= _SHOWN_LENGTH else f"of {len(text)} characters"
        raise EltError(f"the value {shown} does not fit column {target.name} ({target.type})", remedy)


def _changed(session: Session, value: str, source: Column, target: Column) -> str:
    """SQL that is true, or fails, for a value that conversion would change."""
    stored = converted(value, source, target)
    if target.family is Family.TEXT:
        return f"length({_text(value)}) > {target.size}"
    if source.family is Family.INTEGER and target.family is Family.INTEGER:
        return f"{stored} <> {value}"
    if target.family in NUMBERS and source.family in (*NUMBERS, Family.TEXT):
        # The texts are compared, so that 0.1 fits a float, and the doubles too, for what no decimal can hold.
        return " OR ".join(
            f"{read(_text(stored))} IS DISTINCT FROM {read(_text(value))}" for read in (session.exact_number, _double)
        )
    if target.family in TIMES and source.family is Family.TEXT:
        return f"CAST({stored} AS timestamptz) <> CAST({value} AS timestamptz)"
    if target.family in TIMES and source.family is Family.ZONED:
        # Wall times are compared, because an instant in a repeated hour does not come back from one.
        return f"CAST({stored} AS timestamp) <> CAST({value} AS timestamp)"
    if source.family in (Family.TEXT, Family.JSON) or target.family is Family.JSON:
        return f"{stored} IS NULL"
    return f"{_text(f'CAST({stored} AS {source.type})')} <> {_text(value)}"


def _text(sql: str) -> str:
    return f"CAST({sql} AS text)"


def _double(sql: str) -> str:
    return f"CAST({sql} AS double precision)"
