from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eltmaestro_provider.elements.fields import Element, Resolved, attribute, body, child
from eltmaestro_provider.elements.kinds import COLUMN_NAMES, Holds, one_of
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.sql import trees
from eltmaestro_provider.sql.trees import Node, all_of, exists, is_null, select, select_all
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.step import STEP, Step
from eltmaestro_provider.steps.base.transform import OneInput, OutputColumn
from eltmaestro_provider.variables.resolver import Text

MOVES = one_of({"follow": True, "ignore": False})


@dataclass(frozen=True, kw_only=True)
class Having(Element):
    """Keeps only the groups that meet a condition."""

    tag = "having"
    condition: Text = body(
        "This SQL condition may use the step's own columns, or aggregates of the input's.", holds=Holds.SQL
    )


@dataclass(frozen=True, kw_only=True)
class Aggregate(OneInput):
    """Gives one row for each group, with the `groupBy` columns and then the `<column>` children."""

    tag = "aggregate"
    icon = "sigma"
    example = """
        <table id="orders" name="shop.orders"/>
        <aggregate id="totals" from="orders" groupBy="customer_id">
          <column name="cents">sum(cents)</column>
        </aggregate>
        <target id="load" from="totals" table="dw.totals" mode="merge" keys="customer_id" deletes="remove"/>
    """
    group_by: tuple[str, ...] = attribute(
        COLUMN_NAMES, "Group by these columns. By default, all rows are one group.", ()
    )
    changed: str | None = attribute(
        STEP,
        'Name the step with the new and changed rows. With `moves="ignore"`, only their groups are computed.',
        None,
        resolved=Resolved.NEVER,
    )
    follows_moves: bool = attribute(
        MOVES,
        "With `changed`, `follow` computes every group, since a row may have left any. `ignore` assumes none has.",
        True,
        resolved=Resolved.NEVER,
        xml_name="moves",
    )
    columns: tuple[OutputColumn, ...] = child(OutputColumn, ())
    having: Having | None = child(Having, None)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source, self.changed) if self.changed else (self.source,)

    def select(self, compiler: QueryCompiler) -> Node:
        if not (self.columns or self.group_by):
            raise EltError("<aggregate> gives no columns", "add groupBy or a <column>")
        if self.changed and not self.group_by:
            raise EltError("changed has no effect without groupBy", "remove it")
        if not (self.changed or self.follows_moves):
            raise EltError("moves has no effect without changed", "name the step with the new rows in changed=")
        groups = [compiler.column(self.source, name) for name in self.group_by]
        items = [*groups, *(column.item(compiler, (self.source,)) for column in self.columns)]
        rows = self._rows(compiler, groups)
        having = self._condition(compiler, self.having) if self.having else None
        return select(items, rows, group_by=groups, having=having)

    def _condition(self, compiler: QueryCompiler, having: Having) -> Node:
        """PostgreSQL does not let HAVING name an output column, so each such name gives way to its expression."""
        from eltmaestro_provider.sql.analysis import names_outside_aggregates

        condition, fragments = compiler.user_sql(having.condition), compiler.part.fragments
        _, where = fragments.pop()
        computed = {column.name.casefold(): column for column in self.columns if column.expression}
        # An expression may have several lines, so each stretch of the condition between two is a fragment of its own.
        sql, copied, opening = "", 0, ""
        for name, start, end in names_outside_aggregates(condition, compiler.platform.dialect):
            if column := computed.get(name):
                stretch = f"{opening}{condition[copied:start]}("
                fragments.append((stretch, where))
                sql += stretch + compiler.platform.sql(column.value(compiler, self.inputs[:1]))
                where, copied, opening = where.down(condition.count("\n", copied, end)), end, ")"
        fragments.append((rest := opening + condition[copied:], where))
        return trees.verbatim(sql + rest, is_condition=True)

    def _rows(self, compiler: QueryCompiler, groups: Sequence[Node]) -> Node:
        # A changed row tells which group it is in now, and not which one it has left.
        if self.changed is None or self.follows_moves:
            return compiler.relation(self.source)
        rows, changed = compiler.table_of(self.source), compiler.table_of(self.changed)
        own = [trees.qualified(group, "s") for group in groups]
        theirs = [trees.qualified(compiler.column(self.changed, name), "c") for name in self.group_by]
        # Groups with a NULL come apart, since one comparison for both would force a nested loop on all rows.
        is_equal = exists(changed, "c", all_of(*(one.eq(other) for one, other in zip(own, theirs, strict=True))))
        own_null, their_null = (trees.paren(trees.any_of(*map(is_null, side))) for side in (own, theirs))
        is_alike = all_of(own_null, exists(changed, "c", all_of(their_null, *map(trees.not_distinct, own, theirs))))
        both = trees.union(select_all(rows, "s", where=condition) for condition in (is_equal, is_alike))
        return trees.relation(both, trees.quoted(compiler.alias(self.source)))


def gives_every_group(steps: Mapping[str, Step], step_id: str, keys: Sequence[str]) -> bool:
    """Whether a step's rows are the groups of an aggregate that follows moves, so that a missing key has lost its rows.

    An aggregate that is only joined to other rows says nothing about their keys.
    """
    leading = [step_id]
    while leading[-1] in steps and steps[leading[-1]].inputs:
        leading.append(steps[leading[-1]].inputs[0])
    return any(
        name in leading or set(map(str.casefold, step.group_by)) == set(map(str.casefold, keys))
        for name, step in steps.items()
        if isinstance(step, Aggregate) and step.changed and step.follows_moves
    )
