"""Refusing a value that its column would round, cut or misread. Databases do all three without a word."""

from __future__ import annotations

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


def require_fit(session: Session, table: str, source: Column, target: Column) -> None:
    if source.type == target.type or source.family is Family.NULL:
        return
    value = session.platform.quote(source.name)
    changed = _changed(session, value, source, target)
    if changed is None:
        return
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


def _changed(session: Session, value: str, source: Column, target: Column) -> str | None:
    """SQL that is true, or fails, for a value that conversion would change. None if no value can change."""
    stored = converted(value, source, target)
    if target.family is Family.TEXT:
        return f"length({_text(value)}) > {target.size}" if target.size else None
    if source.family is Family.INTEGER and target.family is Family.INTEGER:
        return f"{stored} <> {value}"
    if target.family in NUMBERS and source.family in (*NUMBERS, Family.TEXT):
        if source.family is Family.FLOAT and target.type.lower().startswith("double"):
            return None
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
