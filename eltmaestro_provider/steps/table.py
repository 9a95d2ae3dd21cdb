from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import TEXT
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.step import RowStep


@dataclass(frozen=True, kw_only=True)
class Table(RowStep):
    """The rows of a table or view."""

    tag = "table"
    name: str = attribute(TEXT, "The table, as name or schema.name.")

    def check(self, context: StepContext) -> None:
        context.platform.parse_table(self.name)

    def select(self, fusion: Fusion) -> str:
        return fusion.from_table(self.id, fusion.context.platform.parse_table(self.name))


STEP = Table
