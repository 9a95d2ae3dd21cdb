"""Parse SQL with sqlglot, and follow the names of columns through it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

# sqlglot warns of each statement that it cannot parse, which is no fault of the job's.
logging.getLogger("sqlglot").addFilter(lambda record: "unsupported syntax" not in record.getMessage())


def parse_sql(sql: str, dialect: str) -> exp.Expr | None:
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return None if isinstance(tree, exp.Command) else tree


def _casefolded(name: exp.Expr) -> str:
    return name.name.casefold()


def cte_references(
    tree: exp.Expr, spelt: Callable[[exp.Expr], str] = _casefolded
) -> Iterator[tuple[exp.Table, exp.CTE]]:
    """Yield each table that stands for a CTE, with that CTE. `spelt` gives one text for names that are the same."""
    nodes = list(tree.find_all(exp.CTE, exp.Table))
    ctes = {(id(n.parent), spelt(n.args["alias"].this)): n for n in nodes if isinstance(n, exp.CTE) and n.alias}
    for table in nodes if ctes else ():
        if not (isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier)) or table.db:
            continue
        name = spelt(table.this)
        node: exp.Expr = table
        while node is not tree and (parent := node.parent):
            clause = parent if isinstance(parent, exp.With) else parent.args.get("with_")
            cte = ctes.get((id(clause), name)) if clause is not node else None
            # Unless the WITH is recursive, a CTE sees only those before it.
            sees_all = not isinstance(node.parent, exp.With) or node.parent.args.get("recursive")
            if cte and (sees_all or (cte.index or 0) < (node.index or 0)):
                yield table, cte
                break
            node = parent


def scopes_of(tree: exp.Expr | None, spelt: Callable[[exp.Expr], str] = _casefolded) -> list[Scope]:
    """Return a query's scopes, innermost first, or none if sqlglot cannot tell its sources apart."""
    # sqlglot knows a CTE only in the letter case of its definition.
    for table, cte in cte_references(tree, spelt) if tree else ():
        table.this.set("this", cte.alias)
    try:
        scopes = traverse_scope(tree) if isinstance(tree, exp.Query) else []
        return [scope for scope in scopes if scope.selected_sources is not None]
    except sqlglot.errors.SqlglotError:
        return []


def names_outside_aggregates(sql: str, dialect: str) -> list[tuple[str, int, int]]:
    """Return the casefolded name, start and end of each unqualified column outside aggregates and subqueries."""
    tree = parse_sql(sql, dialect)
    # A function that sqlglot does not know may be an aggregate.
    closed = (exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Anonymous, exp.Query)
    nodes = tree.walk(prune=lambda node: isinstance(node, closed)) if tree else ()
    names = (node.this for node in nodes if isinstance(node, exp.Column) and not node.table)
    found = ((name.name.casefold(), name.meta["start"], name.meta["end"] + 1) for name in names if "end" in name.meta)
    return sorted(found, key=lambda name: name[1])


def derived_names(sql: str, dialect: str, names: set[str]) -> set[str] | None:
    """Return these casefolded names and every alias that is made from them, or None if the SQL cannot be parsed."""
    tree = parse_sql(sql, dialect)
    if tree is None:
        return None
    derived = set(names)

    def is_derived(item: exp.Expr) -> bool:
        values = item.walk(prune=lambda node: isinstance(node, exp.Count))
        return any(isinstance(node, exp.Column) and node.name.casefold() in derived for node in values)

    # A name is also given by position: by the first branch of a union, or by a list after a table's alias.
    naming = [(alias.alias, alias.this) for alias in tree.find_all(exp.Alias)]
    for union in tree.find_all(exp.Union):
        naming += zip(union.left.named_selects, union.right.selects, strict=False)
    for query in tree.find_all(exp.CTE, exp.Subquery):
        naming += zip(query.alias_column_names, getattr(query.this, "selects", ()), strict=False)
    while fresh := {name.casefold() for name, value in naming if is_derived(value)} - derived:
        derived |= fresh
    return derived
