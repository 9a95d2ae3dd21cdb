"""Work out what a query reads: its tables, and the windows that choose its rows.

Partial sums are found too. A total over rows that a window chose is only a part of the true total, unless each group
lies inside one window. The SQL must have been resolved with the markers of `markers` in place of its variables.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, walk_in_scope

from eltmaestro_provider.sql.analysis import cte_references, parse_sql, scopes_of
from eltmaestro_provider.sql.dialect import TableName
from eltmaestro_provider.sql.markers import MARKERS, make_parsable, marked_in
from eltmaestro_provider.sql.writes import Bound, Filters, PartialSums, QualifiedTable, Reading, dotted_name
from eltmaestro_provider.windows.names import PERIOD, VALIDITY
from eltmaestro_provider.windows.walltime import Grain

_FILTERS = (exp.Where, exp.Having, exp.Qualify, exp.Join)
_COMPARISONS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.EQ, exp.Between)
_SIGNS: dict[type, str] = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<="}
_WORDS_AFTER_FROM = re.compile(r"\b(?:from|join)\s+([\w.]+)", re.IGNORECASE)
# Two bounds are only compared with each other, so a month need not have its true length.
_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86_400, "WEEK": 604_800, "MONTH": 2_592_000}
_ON_CONNECTION = "@@"
# This stands for the filtered column once the rows have been reduced to distinct keys.
_ONLY_KEYS = "*"
# Under each of these pairs of bounds, one run's range ends exactly where the next one's starts.
_TILING = (
    {(VALIDITY.start, ">="), (VALIDITY.end, "<")},
    {(VALIDITY.start, ">"), (VALIDITY.end, "<=")},
    {(VALIDITY.start, ">="), (PERIOD, "<=")},
)
NodeType = TypeVar("NodeType", bound=exp.Expr)


def read_query(sql: str, dialect: str, connection: str | None = None) -> Reading:
    """Return what a query reads. The text may also be a whole CREATE VIEW."""
    tree = parse_sql(make_parsable(sql), dialect)
    if isinstance(tree, exp.Create):
        tree = tree.expression
    return reading_of(tree, connection) if tree else guessed_reading(sql, connection)


def as_foreign(sql: str, dialect: str, conn_id: str) -> str:
    """Rename the tables in a query of another connection, so that `read_query` knows where they are."""
    if (tree := parse_sql(make_parsable(sql), dialect)) is None:
        markers = " ".join(MARKERS.get(name, name) for name in sorted(marked_in(sql)))
        return f"SELECT * FROM elsewhere WHERE chosen_by = '{markers}'"
    of_ctes = {id(table) for table, _ in cte_references(tree)}
    for table in tree.find_all(exp.Table):
        if table.name and id(table) not in of_ctes:
            if not table.alias:
                table.set("alias", exp.TableAlias(this=table.this.copy()))
            table.set("this", exp.to_identifier(f"{table.name}{_ON_CONNECTION}{conn_id}", quoted=True))
    return tree.sql(unsupported_level=sqlglot.ErrorLevel.IGNORE)


def reading_of(tree: exp.Expr, connection: str | None, written: exp.Table | None = None) -> Reading:
    nodes = list(tree.walk())

    def found(*kinds: type[NodeType]) -> list[NodeType]:
        return [node for node in nodes if isinstance(node, kinds)]

    of_ctes = {id(table) for table, _ in cte_references(tree)}
    tables = (
        _qualified_table(table, connection)
        for table in found(exp.Table)
        if table is not written and table.name and id(table) not in of_ctes
    )
    filtered = {column.name.casefold() for node in found(*_FILTERS) for column in node.find_all(exp.Column)}
    literals = found(exp.Literal)
    marked = [literal for literal in literals if marked_in(literal.name)]
    choosing = [literal for literal in marked if _chooses_rows(literal, filtered)]
    query, aliases = query_of(tree), found(exp.Alias)
    return Reading(
        tables=tuple(dict.fromkeys(tables)),
        chosen_by=frozenset(name for literal in choosing for name in marked_in(literal.name)),
        mentions=frozenset(name for literal in marked for name in marked_in(literal.name)),
        bounds=frozenset(bound for literal in choosing for bound in _bounds(literal)),
        partial_sums=_partial_sums(query, {}) if choosing and query else (),
        filters=_row_filters(query) if choosing and query else frozenset(),
        sums_over=partial(_partial_sums, query) if query else lambda filters: (),
        tiles=len(choosing) == 2 and any(map(_tiles, [query] if query else _subqueries(tree))),
        has_union=bool(found(exp.Union)),
        ranks_rows=any(map(_picks_a_row, found(exp.Window, exp.Distinct, exp.AggFunc))),
        combines_rows=bool(found(exp.AggFunc, exp.Window)),
        fixed_variables=_fixed_variables(tree, marked, filtered),
        derivations=frozenset(
            (alias.alias.casefold(), column.name.casefold())
            for alias in aliases
            for column in alias.find_all(exp.Column)
            if column is not alias.this or column.name.casefold() != alias.alias.casefold()
        ),
        counts=frozenset(alias.alias.casefold() for alias in aliases if _is_count(alias.this)),
        is_summary=_is_summary(query),
        constants=frozenset(literal.name for literal in literals),
    )


def query_of(tree: exp.Expr) -> exp.Query | None:
    """Return the query itself, or the one whose rows an INSERT or CREATE takes."""
    if isinstance(tree, exp.Query):
        return tree
    if not isinstance(tree, exp.Insert | exp.Create) or not isinstance(tree.expression, exp.Query):
        return None
    query = tree.expression.unnest().copy()
    if not query.args.get("with_") and (ctes := tree.args.get("with_")):
        query.set("with_", ctes.copy())
    return query if isinstance(query, exp.Query) else None


def guessed_reading(sql: str, connection: str | None) -> Reading:
    """SQL that sqlglot cannot parse is taken to filter by every window that it mentions."""
    tables = tuple(QualifiedTable(dotted_name(name), connection) for name in _WORDS_AFTER_FROM.findall(sql))
    marked = marked_in(sql)
    return Reading(tables, chosen_by=marked, mentions=marked, fixed_variables=marked, is_opaque=True)


def _qualified_table(table: exp.Table, connection: str | None) -> QualifiedTable:
    name, _, other = table.name.partition(_ON_CONNECTION)
    return QualifiedTable(TableName(name, table.db or None, table.catalog or None), other or connection)


def conjuncts(node: exp.Expr) -> Iterator[exp.Expr]:
    node = node.unnest()
    if isinstance(node, exp.And):
        yield from (part for side in node.flatten() for part in conjuncts(side))
    else:
        yield node


def _chooses_rows(literal: exp.Literal, filtered: set[str]) -> bool:
    """A value that is only selected or stored is a label on each row, unless some filter uses it by its alias."""
    if literal.find_ancestor(*_FILTERS):
        return True
    node: exp.Expr = literal
    while node.parent and not isinstance(node.parent, exp.Select | exp.Update | exp.OnConflict | exp.When):
        if isinstance(node.parent, exp.Values) and isinstance(node.parent.parent, exp.Insert):
            return False
        node = node.parent
    is_stored = node.parent is not None and node.arg_key in ("expressions", "then")
    return not is_stored or node.alias.casefold() in filtered


def _fixed_variables(tree: exp.Expr, marked: list[exp.Literal], filtered: set[str]) -> frozenset[str]:
    """Only a lower bound can move, and not under a limit or a running number, which depend on where the rows start."""

    def is_lower_bound(literal: exp.Literal) -> bool:
        # Under NOT, in a selected value or in an outer join, more rows would change or remove others.
        clause = literal.find_ancestor(*_FILTERS)
        is_lookup = literal.find_ancestor(exp.Not, exp.Alias) or (isinstance(clause, exp.Join) and clause.side)
        bounds = list(_bounds(literal)) if clause and not is_lookup else []
        return bool(bounds) and all(">" in bound.sign for bound in bounds)

    def only_picks_rows(window: exp.Window) -> bool:
        owner = window.find_ancestor(exp.Qualify, exp.Alias, exp.Select)
        is_filtered = isinstance(owner, exp.Qualify) or (owner is not None and owner.alias.casefold() in filtered)
        return is_filtered and bool(window.args.get("partition_by"))

    def cuts_rows(limit: exp.Expr) -> bool:
        is_lookup = limit.find_ancestor(exp.Where, exp.Alias) is not None
        return not is_lookup or any(each.find_ancestor(exp.Select) is limit.parent for each in marked)

    is_limited = any(map(cuts_rows, tree.find_all(exp.Limit, exp.Fetch))) or "rownum" in filtered
    all_fixed = bool(marked) and (is_limited or not all(map(only_picks_rows, tree.find_all(exp.Window))))
    return frozenset(name for each in marked if all_fixed or not is_lower_bound(each) for name in marked_in(each.name))


def _is_count(node: exp.Expr) -> bool:
    return _is_count(node.this) if isinstance(node, exp.Cast | exp.Coalesce) else isinstance(node, exp.Count)


def _subqueries(statement: exp.Expr) -> list[exp.Query]:
    """Return the queries that an UPDATE or MERGE takes its values from."""
    outermost = (query for query in statement.find_all(exp.Select) if not query.find_ancestor(exp.Select, exp.Where))
    return [query.copy() for query in outermost]


def _picks_a_row(node: exp.Expr) -> bool:
    if isinstance(node, exp.Distinct):
        return bool(node.args.get("on"))
    return not isinstance(node, exp.Sum | exp.Count | exp.Avg)


def direct_bounds(condition: exp.Expr) -> frozenset[Bound]:
    """Return the bounds that a condition sets outside its subqueries."""
    nodes = condition.walk(prune=lambda node: isinstance(node, exp.Query))
    return frozenset(bound for node in nodes if isinstance(node, exp.Literal) for bound in _bounds(node))


def _time_changes(node: exp.Expr, operand: exp.Expr) -> list[float | Grain | None]:
    """Return what one operation does to the time in its operand, in the terms of `Bound.changes`."""
    if isinstance(node, exp.Paren | exp.Cast):
        return [Grain.DAY] if isinstance(node, exp.Cast) and node.is_type("date") else []
    if isinstance(node, exp.DateTrunc | exp.TimestampTrunc):
        return [Grain.__members__.get(node.text("unit").upper())]
    if isinstance(node, exp.Add | exp.Sub) and operand is node.this:
        amount = node.expression
        count, unit = (amount.name, amount.text("unit")) if isinstance(amount, exp.Interval) else (amount.name, "DAY")
        if count.isdecimal() and len(count) < 5 and (seconds := _SECONDS.get(unit.upper().removesuffix("S"))):
            return [int(count) * seconds * (-1 if isinstance(node, exp.Sub) else 1)]
    return [None]


def _bounds(literal: exp.Literal) -> Iterator[Bound]:
    side: exp.Expr = literal
    changes: list[float | Grain | None] = []
    while side.parent and not isinstance(side.parent, (*_COMPARISONS, *_FILTERS)):
        changes += _time_changes(side.parent, side)
        side = side.parent
    if isinstance(comparison := side.parent, exp.Between):
        other, sign = comparison.this, {"low": ">=", "high": "<="}.get(side.arg_key or "", "")
    elif isinstance(comparison, _COMPARISONS):
        other = comparison.this if side.arg_key == "expression" else comparison.expression
        sign = _SIGNS.get(type(comparison), "=")
        sign = sign if side.arg_key == "expression" else sign.translate(str.maketrans("<>", "><"))
    else:
        return
    if sign and (column := other.find(exp.Column)):
        yield from (Bound(name, sign, column.name.casefold(), tuple(changes)) for name in marked_in(literal.name))


def _tiles(query: exp.Query) -> bool:
    """Tell whether each row of the result comes from one row of a table, whose time lies between tiling bounds."""
    bounds: list[Bound] = []
    scopes = scopes_of(query)
    scope: object = scopes[-1] if scopes else None
    while isinstance(scope, Scope) and isinstance(select := scope.expression, exp.Select):
        if select.args.get("limit") or any(join.side in ("RIGHT", "FULL") for join in select.args.get("joins") or ()):
            return False
        for part in conjuncts(select.args["where"].this) if select.args.get("where") else ():
            sides = list(part.iter_expressions()) if isinstance(part, _COMPARISONS) else []
            values = (side.this if isinstance(side, exp.Cast) else side for side in sides)
            if any(isinstance(side, exp.Column) for side in sides):
                bounds += (bound for value in values if isinstance(value, exp.Literal) for bound in _bounds(value))
        source = select.args.get("from_")
        scope = scope.sources.get(source.this.alias_or_name) if source else None
    return len({bound.column for bound in bounds}) == 1 and {(b.variable, b.sign) for b in bounds} in _TILING


def _is_summary(query: exp.Query | None) -> bool:
    if not isinstance(query, exp.Select):
        return query is None
    totals = (node for item in query.expressions for node in walk_in_scope(item) if isinstance(node, exp.AggFunc))
    is_total = not query.args.get("group") and any(not node.find_ancestor(exp.Window) for node in totals)
    return is_total or not query.args.get("from_")


def _filtered_scopes(query: exp.Query, of_tables: Mapping[str, Filters]) -> Iterator[tuple[Scope, Filters]]:
    """Yield each scope, innermost first, with the variables that limit its rows and the columns that they limit."""
    filters: dict[int, set[tuple[str, str]]] = {}
    for scope in scopes_of(query):
        # Later releases of sqlglot renamed the attribute.
        branches = scope.union_scopes if hasattr(scope, "union_scopes") else scope.set_operation_scopes
        # A window in a subquery only picks whole groups, so only FROM and WHERE count.
        inner = (*(source for _, source in scope.selected_sources.values()), *branches)
        found = filters.setdefault(id(scope), set())
        for source in inner:
            if isinstance(source, exp.Table):
                found.update(of_tables.get(source.name.casefold(), ()))
            else:
                found.update(filters.get(id(source), ()))
        if len(scope.selected_sources) > 1:
            # A join with the keys that have changed picks whole groups too.
            found -= {each for each in found if each[1] == _ONLY_KEYS}
        for node in walk_in_scope(scope.expression):
            if isinstance(node, exp.Literal) and node.find_ancestor(*_FILTERS):
                column = (node.find_ancestor(exp.Predicate) or node).find(exp.Column)
                found.update((name, column.name.casefold() if column else "") for name in marked_in(node.name))
        yield scope, frozenset(found)
        filters[id(scope)] = set(_output_filters(scope.expression, frozenset(found)))


def _output_filters(query: exp.Expr, found: Filters) -> Filters:
    """Return the filters as a reader of the query's result sees them."""
    distinct = query.args.get("distinct")
    is_reduced = query.args.get("group") or (isinstance(distinct, exp.Distinct) and not distinct.args.get("on"))
    if not is_reduced or any(item.find(exp.AggFunc, exp.Star) for item in query.expressions):
        return found
    outputs = {item.alias_or_name.casefold() for item in query.expressions}
    return frozenset((name, column if column in outputs else _ONLY_KEYS) for name, column in found)


def _row_filters(query: exp.Query) -> Filters:
    """A column that the query renames or computes with is left out, since a later step might group by the result."""
    by_scope = [filters for _, filters in _filtered_scopes(query, {})]
    found = by_scope[-1] if by_scope else frozenset()
    items = (item for select in query.find_all(exp.Select) for item in select.expressions)
    computed = (item for item in items if not isinstance(item, exp.Column))
    derived = {column.name.casefold() for item in computed for column in item.find_all(exp.Column)}
    return frozenset((name, column) for name, column in _output_filters(query, found) if column not in derived)


def _partial_sums(query: exp.Query, of_tables: Mapping[str, Filters]) -> PartialSums:
    aliases = {alias.alias.casefold(): alias.this for alias in query.find_all(exp.Alias)}
    sums = []
    for scope, found in _filtered_scopes(query, of_tables):
        for name, column in found:
            for keys in _groupings(scope.expression, column):
                periods = [period for key in keys if (period := _period(key, column, aliases))]
                grains = [period for period in periods if isinstance(period, Grain)]
                if len(grains) == len(periods):
                    sums.append((name, min(grains, key=list(Grain).index, default=None)))
    return tuple(sums)


def _groupings(select: exp.Expr, filtered: str) -> Iterator[list[exp.Expr]]:
    """Yield the keys of each grouping whose results need rows from outside a window on the column `filtered`."""
    items = select.expressions
    totals = [node for node in walk_in_scope(select) if _needs_all_rows(node, filtered)]
    if (group := select.args.get("group")) and not all(node.find_ancestor(exp.Window) for node in totals):
        keys = [
            items[int(key.name) - 1] if key.is_int and 0 < int(key.name) <= len(items) else key
            for key in group.expressions
        ]
        yield keys or [item for item in items if not item.find(exp.AggFunc)]
    for window in (node for item in items for node in walk_in_scope(item) if isinstance(node, exp.Window)):
        if isinstance(window.this, exp.Sum | exp.Avg):
            yield window.args.get("partition_by") or []


def _needs_all_rows(node: exp.Expr, filtered: str) -> bool:
    """The highest value of the filtered column is in the latest window. Any other extreme may be in an earlier one."""
    if isinstance(node, exp.Max):
        return all(column.name.casefold() != filtered for column in node.find_all(exp.Column))
    return isinstance(node, exp.Sum | exp.Count | exp.Avg | exp.Min)


def _period(key: exp.Expr, column: str, aliases: dict[str, exp.Expr]) -> Grain | bool:
    """Return the grain to which a group key truncates the column, True if it uses it otherwise, and False if not."""
    key = key.unalias()
    if isinstance(key, exp.Column) and key.name.casefold() != column and key.name.casefold() in aliases:
        others = {name: value for name, value in aliases.items() if name != key.name.casefold()}
        return _period(aliases[key.name.casefold()], column, others)
    if not any(part.name.casefold() == column for part in key.find_all(exp.Column)):
        return False
    if (cut := key.find(exp.DateTrunc, exp.TimestampTrunc)) and (unit := cut.text("unit").upper()) in Grain.__members__:
        return Grain(unit)
    return Grain.DAY if isinstance(key, exp.Cast) and key.is_type("date") else True
