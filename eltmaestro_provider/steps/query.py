from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import Resolved, attribute, body
from eltmaestro_provider.elements.kinds import NAMES
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.transform import Transform
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class Query(Transform):
    """The rows of a query."""

    tag = "query"
    example = """
        <table id="orders" name="shop.orders"/>
        <query id="ranked" from="orders">select *, rank() over (order by cents desc) as place from orders</query>
        <target id="load" from="ranked" table="dw.ranked" mode="overwrite"/>
    """
    sql: Text = body("One SELECT.")
    sources: tuple[str, ...] = attribute(
        NAMES, "Steps that the query reads as tables, by their ids.", (), resolved=Resolved.NEVER, xml_name="from"
    )

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.sources

    def select(self, fusion: Fusion) -> str:
        names = {fusion.alias(step_id): fusion.name_of(step_id) for step_id in self.sources}
        sql = fusion.expression(self.sql)
        renamed = [
            f"{alias} AS NOT MATERIALIZED (SELECT * FROM {name})" for alias, name in names.items() if name != alias
        ]
        return f"WITH {', '.join(renamed)}\nSELECT * FROM (\n{sql}\n) AS query" if renamed else sql


STEP = Query
