"""Find where a user's SQL names a step as a table, as in `cents > (select avg(cents) from orders)`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from eltmaestro_provider.errors import EltError, Location
from eltmaestro_provider.sql.dialect import Dialect
from eltmaestro_provider.sql.lexer import only_code
from eltmaestro_provider.sql.table_references import table_references

# DuckDB's queries can do without SELECT and FROM, and ClickHouse takes a table's name after IN.
_HOLDS_QUERY = re.compile(
    r"\b(?:from|table|pivot|pivot_wider|unpivot|pivot_longer|summarize|describe|show)\b|\bin\b[\s(]*+[^\d']",
    re.IGNORECASE,
)
# `TABLE orders` is short for `SELECT * FROM orders`. In the code that this searches, a quoted name is a run of quotes.
_AFTER_TABLE = re.compile(r"\btable\s+(\w++|'++)(?!\.)", re.IGNORECASE)


def may_hold_query(sql: str) -> bool:
    return bool(_HOLDS_QUERY.search(sql))


def may_read(sql: str, step_id: str) -> bool:
    """Whether the SQL may read the step as a table. If in doubt it says yes, since platforms have many ways to."""
    name = rf"""(?<![\w$.])(?<!\.["`\[]){re.escape(step_id)}(?![\w$])(?!["`\]]?\.)"""
    return step_id.casefold() in sql.casefold() and may_hold_query(sql) and bool(re.search(name, sql, re.IGNORECASE))


def places_reading(sql: str, step_id: str, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Yield the line and the spelling of each table without a schema whose name is the id, in any letter case."""
    if not may_read(sql, step_id):
        return
    spans = [(each.start, each.end) for each in table_references(sql, dialect.syntax)[0] if len(each.parts) == 1]
    spans += (each.span(1) for each in _AFTER_TABLE.finditer(only_code(sql, dialect.syntax)))
    for start, end in spans:
        if sql[start:end].strip('"`[]').casefold() == step_id.casefold():
            yield sql.count("\n", 0, start), sql[start:end]


def require_clear_inputs(sql: str, where: Location, dialect: Dialect, step_ids: Sequence[str]) -> None:
    """Refuse SQL in which the id of an input would mean another input, or a real table."""
    by_name: dict[str, str] = {}
    for step_id in step_ids:
        name = dialect.comparable_name(dialect.fold(step_id))
        twin = by_name.setdefault(name, step_id)
        if twin != step_id and re.search(rf"(?<![\w$]){re.escape(step_id)}(?![\w$])", sql, re.IGNORECASE):
            raise EltError(f"SQL cannot tell the inputs {twin} and {step_id} apart", "give one another id", where)
        if dialect.comparable_name(step_id) == name:
            continue
        for line, spelt in places_reading(sql, step_id, dialect):
            if spelt[1:-1] == step_id:
                cause = f"{dialect.code} would take {spelt} for a real table, and not for the step {step_id}"
                remedy = f"write {dialect.quote(dialect.fold(step_id))} for the step, or give the table its schema"
                raise EltError(cause, remedy, where.down(line))
