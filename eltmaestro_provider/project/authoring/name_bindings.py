"""Find what the names of tables and the qualifiers of columns in a query stand for.

A rename keeps a query's meaning if each name stands for the same thing before and after it. sqlglot's own scopes would
not do here: they ignore a platform's letter case, and give up on queries that a database accepts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from eltmaestro_provider.sql.dialect import Dialect


@dataclass(frozen=True)
class Binding:
    step: str | None
    """The name stands for the input step with this id, or for none."""
    others: tuple[int, ...] = ()
    """It stands for these CTEs or FROM items, or shares its name with them. Each is given by its number in the tree."""


@dataclass(frozen=True)
class BoundName:
    name: exp.Identifier
    binding: Binding
    names_column: bool
    """It is in a result column that has no alias, which some databases name after the text of its expression."""
    has_alias: bool


@dataclass(frozen=True)
class _Visible:
    """This is what can be named at one place of the tree. The innermost level comes first."""

    ctes: tuple[tuple[Mapping[str, exp.CTE], int], ...] = ()
    """Each level has its CTEs by name, and says how many of them have been defined."""
    sources: tuple[Mapping[str, list[exp.Expr]], ...] = ()
    enclosing: frozenset[int] = frozenset()
    """A subquery cannot name itself. These are the `id`s of those around this place."""
    parameters: frozenset[str] = frozenset()
    names_column: bool = False


class NameBindings:
    def __init__(self, tree: exp.Expr, dialect: Dialect, inputs: Mapping[str, str], stand_in: str) -> None:
        """`inputs` maps the name under which the query knows each step to its id. `stand_in` is a variable's value."""
        self._dialect, self._stand_in = dialect, stand_in
        self._inputs = {dialect.comparable_name(dialect.fold(name)): step for name, step in inputs.items()}
        self._places = list(self._walk(tree))
        self._numbers = {id(node): number for number, (node, _) in enumerate(self._places)}

    def spelt(self, name: exp.Expr | None) -> str:
        if not isinstance(name, exp.Identifier):
            return ""
        return self._dialect.comparable_name(name.name if name.quoted else self._dialect.fold(name.name))

    def names(self, is_wanted: Callable[[str], bool]) -> list[BoundName]:
        """Return the wanted names of tables and qualifiers, in an order that their spelling does not change."""
        found = []
        for node, visible in self._places:
            if isinstance(node, exp.Identifier) and is_wanted(node.name) and (binding := self._bind(node, visible)):
                has_alias = isinstance(node.parent, exp.Table) and bool(self._alias(node.parent))
                found.append(BoundName(node, binding, visible.names_column, has_alias))
        return found

    def _bind(self, name: exp.Identifier, visible: _Visible) -> Binding | None:
        parent, spelt = name.parent, self.spelt(name)
        if isinstance(parent, exp.Table) and name.arg_key == "this" and not parent.db:
            own = self._table(parent, visible)
            siblings = visible.sources[0].get(spelt, []) if visible.sources and not self._alias(parent) else []
            namesakes = (self._numbers[id(each)] for each in siblings if each is not parent)
            return Binding(own.step, (*own.others, *namesakes))
        if isinstance(parent, exp.Column) and len(parent.parts) > 1 and parent.parts[0] is name:
            tables = self._sources(self.spelt(parent.parts[1]), visible) if len(parent.parts) > 2 else []
            is_schema = any(self.spelt(each.args.get("db")) == spelt and not self._alias(each) for each in tables)
            return None if is_schema else self._qualifier(spelt, visible)
        # This is `orders.name.upper()`. With one name fewer, it would be a function in a schema.
        is_chain = isinstance(parent, exp.Dot) and parent.this is name and isinstance(parent.expression, exp.Identifier)
        if is_chain and spelt not in visible.parameters and not name.find_ancestor(exp.Table):
            return self._qualifier(spelt, visible)
        return None

    def _table(self, table: exp.Table, visible: _Visible) -> Binding:
        spelt = self.spelt(table.this)
        for ctes, defined in visible.ctes:
            if (cte := ctes.get(spelt)) and (cte.index or 0) < defined:
                return Binding(None, (self._numbers[id(cte)],))
        return Binding(self._inputs.get(spelt))

    def _qualifier(self, spelt: str, visible: _Visible) -> Binding:
        sources, step = self._sources(spelt, visible), None
        for source in sources:
            if isinstance(source, exp.Table) and not (source.db or self._alias(source)):
                step = step or self._table(source, self._places[self._numbers[id(source)]][1]).step
        return Binding(step, tuple(self._numbers[id(source)] for source in sources))

    def _sources(self, spelt: str, visible: _Visible) -> list[exp.Expr]:
        levels = (
            [each for each in level.get(spelt, ()) if id(each) not in visible.enclosing] for level in visible.sources
        )
        return next(filter(None, levels), [])

    def _alias(self, source: exp.Expr) -> str:
        """A variable after a table most likely holds the next clause. So does a Jinja tag, which is now all `_`."""
        alias = source.args.get("alias")
        name = alias.this if isinstance(alias, exp.TableAlias) else alias
        is_value = isinstance(name, exp.Identifier) and (name.name == self._stand_in or name.name.startswith("____"))
        return "" if is_value else self.spelt(name)

    def _walk(self, tree: exp.Expr) -> Iterator[tuple[exp.Expr, _Visible]]:
        waiting = [(tree, _Visible())]
        while waiting:
            node, visible = waiting.pop()
            yield node, visible
            waiting += self._children(node, visible)

    def _children(self, node: exp.Expr, outer: _Visible) -> Iterator[tuple[exp.Expr, _Visible]]:
        children = list(node.iter_expressions())
        if isinstance(node, exp.With):
            ctes = self._ctes(node)
            for child in children:
                defined = len(children) if node.recursive else child.index or 0
                yield child, replace(outer, ctes=((ctes, defined), *outer.ctes))
            return
        inner = outer
        for clause in (child for child in children if isinstance(child, exp.With)):
            inner = replace(inner, ctes=((self._ctes(clause), len(clause.expressions)), *inner.ctes))
        if isinstance(node, exp.Select):
            level = defaultdict(list)
            for source in self._from_items(node):
                level[self._alias(source) or self.spelt(source.this)].append(source)
            inner = replace(inner, sources=(level, *inner.sources))
        elif isinstance(node, exp.Subquery):
            inner = replace(inner, enclosing=inner.enclosing | {id(node)})
        elif isinstance(node, exp.Lambda):
            inner = replace(inner, parameters=inner.parameters.union(map(self.spelt, node.expressions)))
        names_columns = isinstance(node, exp.Select) and _names_columns(node)
        for child in children:
            if names_columns and child.arg_key == "expressions" and not _has_name(child):
                yield child, replace(inner, names_column=True)
            elif isinstance(child, exp.With):
                yield child, outer
            else:
                # A join in brackets hangs on its first item, which its condition may name.
                yield child, outer if isinstance(node, exp.Subquery) and isinstance(child, exp.Join) else inner

    def _ctes(self, clause: exp.With) -> dict[str, exp.CTE]:
        return {self._alias(cte): cte for cte in clause.expressions}

    def _from_items(self, holder: exp.Expr) -> Iterator[exp.Expr]:
        for clause in holder.iter_expressions():
            if isinstance(clause, exp.From | exp.Join):
                yield from self._joined_items(clause.this)
            elif isinstance(clause, exp.Lateral):
                yield clause

    def _joined_items(self, item: exp.Expr) -> Iterator[exp.Expr]:
        """Yield a FROM item, and those that are joined to it inside brackets."""
        if isinstance(item, exp.Subquery) and not item.alias and isinstance(item.this, exp.Table | exp.Subquery):
            yield from self._joined_items(item.this)
        else:
            yield item
        yield from self._from_items(item)


def _has_name(item: exp.Expr) -> bool:
    return isinstance(item.unnest(), exp.Alias | exp.Aliases | exp.Column | exp.Star | exp.Columns)


def _names_columns(query: exp.Expr) -> bool:
    """Tell whether the names of the query's columns may be seen: it is no later part of a union, nor a value."""
    while parent := query.parent:
        if isinstance(parent, exp.CTE | exp.Subquery) and parent.alias_column_names:
            return False
        if isinstance(parent, exp.CTE | exp.From | exp.Join | exp.Lateral):
            return query.arg_key == "this"
        if not isinstance(parent, exp.Subquery | exp.SetOperation) or query.arg_key != "this":
            return False
        query = parent
    return True
