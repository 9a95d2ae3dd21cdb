from __future__ import annotations

from dataclasses import dataclass, replace

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import COLUMN_NAMES
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.load.comparing import first_in_groups, grouping, ordering
from eltmaestro_provider.load.load import Order
from eltmaestro_provider.sources.keys import names_of
from eltmaestro_provider.sql.columns import Column, match_column
from eltmaestro_provider.sql.trees import Node, cols, select, star
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.transform import ORDER, OneInput


@dataclass(frozen=True, kw_only=True)
class Dedupe(OneInput):
    """Keeps the first row of each key or, without keys, one of each distinct row."""

    tag = "dedupe"
    icon = "copy-minus"
    example = """
        <table id="orders" name="shop.orders"/>
        <dedupe id="latest" from="orders" keys="customer_id" orderBy="updated_at desc"/>
        <target id="load" from="latest" table="dw.latest" mode="overwrite"/>
    """
    keys: tuple[str, ...] = attribute(COLUMN_NAMES, "Keep one row for each value of these columns.", ())
    order_by: tuple[Order, ...] = attribute(ORDER, "Keep the row that is first in this order. NULLs sort last.", ())

    def select(self, compiler: QueryCompiler) -> Node:
        rows = compiler.relation(self.source)
        if not self.keys:
            if self.order_by:
                raise EltError("orderBy has no effect without keys", "add keys, or remove it")
            return select([star()], rows, distinct=True)
        columns = compiler.columns_of(self.source)

        def spelt(name: str) -> Column:
            return match_column(name, columns or ()) or Column(name, "")

        order = [replace(each, column=spelt(each.column).name) for each in self.order_by]
        groups = grouping(compiler.platform, list(map(spelt, self.keys)))
        return first_in_groups(rows, groups, ordering(order), [star()] if columns is None else cols(names_of(columns)))
