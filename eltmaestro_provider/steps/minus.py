from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.sql.trees import Node, minus
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.transform import SeveralInputs


@dataclass(frozen=True, kw_only=True)
class Minus(SeveralInputs):
    """Gives the distinct rows of the first input that no other has. Columns match by name, and NULL equals NULL."""

    tag = "minus"
    icon = "squares-subtract"
    example = """
        <table id="orders" name="shop.orders"/>
        <table id="archive" name="shop.old_orders"/>
        <minus id="fresh" from="orders archive"/>
        <target id="load" from="fresh" table="dw.fresh" mode="overwrite"/>
    """

    def select(self, compiler: QueryCompiler) -> Node:
        return minus(self.aligned(compiler))
