from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from eltmaestro_provider.elements.fields import Element, attribute, body, child
from eltmaestro_provider.elements.kinds import Holds, choice
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.sql.trees import Node, all_of, exists, join, not_, select, star
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.transform import OutputColumn, SeveralInputs
from eltmaestro_provider.variables.resolver import Text


class JoinType(StrEnum):
    INNER = "inner"
    LEFT = "left"
    RIGHT = "right"
    FULL = "full"
    CROSS = "cross"
    SEMI = "semi"
    ANTI = "anti"


_ONLY_FILTER = (JoinType.SEMI, JoinType.ANTI)


@dataclass(frozen=True, kw_only=True)
class On(Element):
    """Says how the next input joins those before it."""

    tag = "on"
    type: JoinType | None = attribute(choice(JoinType), "This overrides the join's `type` for this input.", None)
    condition: Text | None = body(
        "Join on this SQL condition, in which the steps' ids are the table names.", None, holds=Holds.SQL
    )


@dataclass(frozen=True, kw_only=True)
class Join(SeveralInputs):
    """Joins steps, with one `<on>` for each after the first. Without `<column>` children, it gives all columns."""

    tag = "join"
    icon = "git-merge"
    example = """
        <table id="orders" name="shop.orders"/>
        <table id="customers" name="shop.customers"/>
        <join id="placed" from="orders customers" type="left">
          <on>orders.customer_id = customers.id</on>
          <column name="order_id">orders.id</column>
          <column name="country"/>
        </join>
        <target id="load" from="placed" table="dw.placed" mode="overwrite"/>
    """
    type: JoinType = attribute(choice(JoinType), "Join this way, unless an `<on>` says otherwise.", JoinType.INNER)
    conditions: tuple[On, ...] = child(On, ())
    columns: tuple[OutputColumn, ...] = child(OutputColumn, ())

    def select(self, compiler: QueryCompiler) -> Node:
        first, *others = self.sources
        conditions: Sequence[On | None] = self.conditions or [None] * len(others)
        if len(conditions) != len(others):
            cause = f"{len(self.sources)} inputs need {len(others)} <on>, not {len(conditions)}"
            raise EltError(cause, "give one for each")
        kinds = [(on and on.type) or self.type for on in conditions]
        visible = [first, *(other for other, kind in zip(others, kinds, strict=True) if kind not in _ONLY_FILTER)]
        items = [column.item(compiler, visible) for column in self.columns] or [star()]
        rows, joins = compiler.relation(first), []
        filters: list[Node] = []
        for other, on, kind in zip(others, conditions, kinds, strict=True):
            if (kind is JoinType.CROSS) == bool(on and on.condition):
                verb = "takes no" if kind is JoinType.CROSS else "needs a"
                raise EltError(f"the {kind} join of {other} {verb} condition", "correct its <on>")
            if filters and kind in (JoinType.RIGHT, JoinType.FULL):
                raise EltError(f"a {kind} join cannot follow a semi or anti join", "make it a step of its own")
            condition = compiler.condition(on.condition) if on and on.condition else None
            if condition and kind in _ONLY_FILTER:
                has_match = exists(compiler.relation(other), "", condition)
                filters.append(not_(has_match) if kind is JoinType.ANTI else has_match)
            else:
                joins.append(join(kind.upper(), compiler.relation(other), on=condition))
        return select(items, rows, "", *joins, where=all_of(*filters) if filters else None)
