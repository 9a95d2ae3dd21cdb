from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eltmaestro_provider.elements.fields import body
from eltmaestro_provider.elements.kinds import Holds
from eltmaestro_provider.sources.ranges import Purpose, Range
from eltmaestro_provider.sql.step_names import may_read
from eltmaestro_provider.sql.trees import Node, select_all
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.step import StepContext
from eltmaestro_provider.steps.base.transform import OneInput
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class Filter(OneInput):
    """Keeps the rows that meet a condition."""

    tag = "filter"
    icon = "funnel"
    example = """
        <table id="orders" name="shop.orders"/>
        <filter id="paid" from="orders">status = 'paid'</filter>
        <target id="load" from="paid" table="dw.paid" mode="overwrite"/>
    """
    condition: Text = body("Write the condition as in a SQL `WHERE` clause.", holds=Holds.SQL)

    def passed_down(self, context: StepContext, ranges: Sequence[Range]) -> Sequence[Range]:
        from eltmaestro_provider.sql.conditions import column_limits

        condition = context.resolver.sql(self.condition, context.platform.syntax)
        if may_read(condition, self.source):  # A subquery needs all of the input's rows.
            return ()
        limits = column_limits(condition, context.platform.dialect)
        return [*ranges, *(Range(name, Purpose.FILTER, start, end, end is not None) for name, start, end in limits)]

    def select(self, compiler: QueryCompiler) -> Node:
        query = select_all(compiler.relation(self.source), where=compiler.condition(self.condition))
        compiler.row_by_row(self.source)
        return query
