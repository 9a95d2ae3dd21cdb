from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import body
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.transform import OneInput
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class Filter(OneInput):
    """The rows that meet a condition."""

    tag = "filter"
    example = """
        <table id="orders" name="shop.orders"/>
        <filter id="paid" from="orders">status = 'paid'</filter>
        <target id="load" from="paid" table="dw.paid" mode="overwrite"/>
    """
    condition: Text = body("A SQL condition.")

    def select(self, fusion: Fusion) -> str:
        query = f"SELECT * FROM {fusion.relation(self.source)}\nWHERE {fusion.expression(self.condition)}"
        fusion.row_by_row(self.source)
        return query


STEP = Filter
