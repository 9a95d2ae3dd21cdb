from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import Resolved, attribute, body
from eltmaestro_provider.elements.kinds import NAMES
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.queries import check_query, one_query
from eltmaestro_provider.steps.base.step import RowStep
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class Query(RowStep):
    """The rows of a query."""

    tag = "query"
    sql: Text = body("One SELECT.")
    sources: tuple[str, ...] = attribute(
        NAMES, "Steps that the query reads as tables, by their ids.", (), resolved=Resolved.NEVER, xml_name="from"
    )

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.sources

    def check(self, context: StepContext) -> None:
        check_query(context, self.sql, context.platform)

    def select(self, fusion: Fusion) -> str:
        platform = fusion.context.platform
        sql = one_query(fusion.context, self.sql, platform)
        if not self.sources:
            return sql
        tables = (
            f"{platform.quote(platform.fold(step))} AS (SELECT * FROM {fusion.name_of(step)})" for step in self.sources
        )
        return f"WITH {', '.join(tables)}\nSELECT * FROM (\n{sql}\n) AS query"


STEP = Query
