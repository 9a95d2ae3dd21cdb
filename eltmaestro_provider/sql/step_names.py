"""Find where a user's SQL names a step as a table, as in `cents > (select avg(cents) from orders)`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eltmaestro_provider.errors import EltError, Location
from eltmaestro_provider.sql.dialect import Dialect
from eltmaestro_provider.sql.lexer import only_code
from eltmaestro_provider.sql.table_references import TableReference, table_references

# DuckDB's queries can do without SELECT and FROM, and ClickHouse takes a table's name after IN.
_HOLDS_QUERY = re.compile(
    r"\b(?:from|table|pivot|pivot_wider|unpivot|pivot_longer|summarize|describe|show)\b|\bin\b[\s(]*+[^\d']",
    re.IGNORECASE,
)
# `TABLE orders` is short for `SELECT * FROM orders`. In the code that this searches, a quoted name is a run of quotes.
_AFTER_TABLE = re.compile(r"\btable\s+(\w++|'++)(?!\.)", re.IGNORECASE)
# After these, a name or a string may stand for a table, and `table_references` does not report it.
_BEFORE_UNCLEAR_NAME = r"\b(?:apply\s+|in\s*\(\s*(?!')(?=[^\s,()]++\s*\))|(?:identifier|table)\s*\(\s*)"
_QUOTES = '"`[]'


def may_hold_query(sql: str) -> bool:
    return bool(_HOLDS_QUERY.search(sql))


def may_read(sql: str, step_id: str) -> bool:
    """Whether the SQL may read the step as a table. If in doubt it says yes, since platforms have many ways to."""
    name = rf"""(?<![\w$.])(?<!\.["`\[]){re.escape(step_id)}(?![\w$])(?!["`\]]?\.)"""
    return step_id.casefold() in sql.casefold() and may_hold_query(sql) and bool(re.search(name, sql, re.IGNORECASE))


def references_to(sql: str, step_id: str, dialect: Dialect) -> list[TableReference]:
    """Return, in order, the tables without a schema whose name is the id, in any letter case."""
    if not may_read(sql, step_id):
        return []
    found = [each for each in table_references(sql, dialect.syntax)[0] if len(each.parts) == 1]
    short = _AFTER_TABLE.finditer(only_code(sql, dialect.syntax))
    found += (TableReference((), each.start(1), each.end(1), lacks_alias=False) for each in short)
    named = {each.start: each for each in found if sql[each.start : each.end].strip(_QUOTES).lower() == step_id.lower()}
    return [named[start] for start in sorted(named)]


def with_cte_name(sql: str, where: Location, dialect: Dialect, step_id: str, cte_name: str) -> str:
    """Put the name of an input's CTE in place of its id, wherever the SQL reads the input as a table."""
    if unclear := re.search(rf"""{_BEFORE_UNCLEAR_NAME}['"`\[]?{re.escape(step_id)}(?![\w.-])""", sql, re.IGNORECASE):
        cause = f"{step_id} may mean the step or a real table here"
        raise EltError(cause, "read the step with FROM, or give it another id", line_of(unclear.start(), sql, where))
    parts: list[str] = []
    copied = 0
    for _, start, end, lacks_alias in references_to(sql, step_id, dialect):
        if _means(sql[start:end], step_id, dialect):
            parts += (sql[copied:start], dialect.quote(cte_name), f" AS {sql[start:end]}" if lacks_alias else "")
            copied = end
    return "".join((*parts, sql[copied:]))


def line_of(offset: int, sql: str, where: Location) -> Location:
    return where.down(sql.count("\n", 0, offset))


def _means(spelt: str, step_id: str, dialect: Dialect) -> bool:
    name = spelt[1:-1] if spelt[0] in _QUOTES else dialect.fold(spelt)
    return dialect.comparable_name(name) == dialect.comparable_name(dialect.fold(step_id))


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
        for _, start, end, _ in references_to(sql, step_id, dialect):
            if (spelt := sql[start:end])[1:-1] == step_id:
                cause = f"{dialect.code} would take {spelt} for a real table, and not for the step {step_id}"
                remedy = f"write {dialect.quote(dialect.fold(step_id))} for the step, or give the table its schema"
                raise EltError(cause, remedy, line_of(start, sql, where))
