"""Reading SQL to see which tables it touches and which windows choose its rows. The SQL that runs is never rebuilt."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from functools import partial

import sqlglot
from sqlglot import exp

from eltmaestro_provider.errors import Location
from eltmaestro_provider.platforms.platform import TableName
from eltmaestro_provider.steps.base.markers import marked_in
from eltmaestro_provider.steps.base.writes import Effect, Reading, Write, may_be_same

_FILTERS = (exp.Where, exp.Having, exp.Qualify, exp.Join)
_WORDS_AFTER_FROM = re.compile(r"\b(?:from|join)\s+([\w.]+)", re.IGNORECASE)
_INSERT_SELECT = re.compile(r"\binsert\s+into\s+([\w.]+).*\bselect\b", re.IGNORECASE | re.DOTALL)

# sqlglot warns of each statement that it cannot parse, which is no fault of the job's.
logging.getLogger("sqlglot").addFilter(lambda record: "unsupported syntax" not in record.getMessage())


def _parse(sql: str, dialect: str) -> exp.Expr | None:
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return None if isinstance(tree, exp.Command) else tree


def read_query(sql: str, dialect: str) -> Reading:
    tree = _parse(sql, dialect)
    return _reading(tree) if tree else _guessed_reading(sql)


def statement_writes(sql: str, dialect: str, where: Location, allows_duplicates: bool) -> Iterator[Write]:
    write = partial(Write, where=where, allows_duplicates=allows_duplicates)
    tree = _parse(sql, dialect)
    if tree is None:
        if (insert := _INSERT_SELECT.match(sql)) and not re.search(r"\bconflict\b|\bexists\b", sql, re.IGNORECASE):
            yield write(_dotted(insert[1]), Effect.APPEND, reading=partial(_guessed_reading, sql))
        return
    for node in tree.find_all(exp.Insert, exp.Delete, exp.TruncateTable, exp.Drop, exp.Create, exp.Merge):
        tables = [node.this] if node.this else node.args.get("tables") or node.expressions
        for table in filter(None, (table.find(exp.Table) for table in tables)):
            reading = _reading(tree, written=table)
            if effect := _effect(node, _name(table), reading):
                yield write(_name(table), effect, reading=partial(Reading, reading.tables, reading.chosen_by))


def _effect(node: exp.Expr, table: TableName, reading: Reading) -> Effect | None:
    if isinstance(node, exp.Create):
        is_fresh = node.expression and not node.args.get("exists")
        return Effect.REPLACE if is_fresh else Effect.CLEAR if node.args.get("replace") else None
    if isinstance(node, exp.Delete):
        return Effect.PRUNE if node.args.get("where") else Effect.CLEAR
    if isinstance(node, exp.Merge):
        return Effect.MERGE
    if not isinstance(node, exp.Insert):
        return Effect.CLEAR
    if isinstance(node.expression, exp.Values):
        return None
    looks_at_itself = any(may_be_same(table, other) for other in reading.tables)
    guarded = looks_at_itself or node.args.get("conflict") or node.args.get("alternative")
    return Effect.MERGE if guarded else Effect.APPEND


def _reading(tree: exp.Expr, written: exp.Table | None = None) -> Reading:
    own_names = {cte.alias.casefold() for cte in tree.find_all(exp.CTE) if not _shadows_table(cte)}
    tables = tuple(
        _name(table)
        for table in tree.find_all(exp.Table)
        if table is not written and table.name and (table.db or table.name.casefold() not in own_names)
    )
    filtered = {column.name.casefold() for node in tree.find_all(*_FILTERS) for column in node.find_all(exp.Column)}
    chosen_by: set[str] = set()
    for literal in tree.find_all(exp.Literal):
        if (found := marked_in(literal.name)) and _chooses_rows(literal, filtered):
            chosen_by |= found
    return Reading(tables, frozenset(chosen_by))


def _shadows_table(cte: exp.CTE) -> bool:
    return any(table.name.casefold() == cte.alias.casefold() for table in cte.this.find_all(exp.Table))


def _chooses_rows(literal: exp.Literal, filtered: set[str]) -> bool:
    """A value that is only selected is a label on each row, unless some filter uses it by its alias."""
    if literal.find_ancestor(*_FILTERS):
        return True
    node: exp.Expr = literal
    while node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
    is_selected = node.parent is not None and node.arg_key == "expressions"
    return not is_selected or node.alias.casefold() in filtered


def _guessed_reading(sql: str) -> Reading:
    """SQL that sqlglot cannot parse is taken to filter by every window that it mentions."""
    return Reading(tuple(map(_dotted, _WORDS_AFTER_FROM.findall(sql))), marked_in(sql))


def _name(table: exp.Table) -> TableName:
    return TableName(table.name, table.db or None, table.catalog or None)


def _dotted(name: str) -> TableName:
    return TableName(*name.split(".")[:-4:-1])
