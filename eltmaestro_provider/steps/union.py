from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import BOOLEAN
from eltmaestro_provider.sources.ranges import Range
from eltmaestro_provider.sql.trees import Node, union
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.step import StepContext
from eltmaestro_provider.steps.base.transform import SeveralInputs


@dataclass(frozen=True, kw_only=True)
class Union(SeveralInputs):
    """Gives the rows of all its inputs. Columns match by name."""

    tag = "union"
    icon = "squares-unite"
    example = """
        <table id="orders" name="shop.orders"/>
        <table id="archive" name="shop.old_orders"/>
        <union id="every" from="orders archive"/>
        <target id="load" from="every" table="dw.orders" mode="overwrite"/>
    """
    distinct: bool = attribute(BOOLEAN, "Drop duplicate rows.", False)

    def passed_down(self, context: StepContext, ranges: Sequence[Range]) -> Sequence[Range]:
        return ranges

    def select(self, compiler: QueryCompiler) -> Node:
        return union(self.aligned(compiler), distinct=self.distinct)
