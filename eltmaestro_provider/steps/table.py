from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import Element, attribute, child
from eltmaestro_provider.elements.kinds import NAMES, TEXT
from eltmaestro_provider.errors import located
from eltmaestro_provider.platforms.columns import require_column
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.step import RowStep


@dataclass(frozen=True, kw_only=True)
class TaggedColumn(Element):
    """Tags a column for a later `<mask>`. A word of the column's comment in the database does the same."""

    tag = "column"
    name: str = attribute(TEXT, "The column.")
    tags: tuple[str, ...] = attribute(NAMES, "Such as PII.")


@dataclass(frozen=True, kw_only=True)
class Table(RowStep):
    """The rows of a table or view."""

    tag = "table"
    example = """
        <table id="orders" name="shop.orders"/>
        <target id="load" from="orders" table="dw.orders" mode="overwrite"/>
    """
    name: str = attribute(TEXT, "The table, as name or schema.name.")
    columns: tuple[TaggedColumn, ...] = child(TaggedColumn, ())

    def check(self, context: StepContext) -> None:
        context.platform.parse_table(self.name)

    def select(self, fusion: Fusion) -> str:
        table = fusion.platform.parse_table(self.name)
        catalog = fusion.catalog or fusion.session
        stored = catalog.columns(table) if catalog and self.columns else []
        for column in self.columns:
            fusion.part.tags.append((column.name, column.tags))
            if stored:
                with located(column.where):
                    require_column(column.name, stored, "<column>")
        return fusion.from_table(table)


STEP = Table
