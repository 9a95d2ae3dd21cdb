from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import Element, attribute, child
from eltmaestro_provider.elements.kinds import COLUMN_NAME, COLUMN_NAMES, NAMES, TABLE_NAME
from eltmaestro_provider.errors import Location, located
from eltmaestro_provider.sources.ranges import Extract
from eltmaestro_provider.sql.columns import require_column
from eltmaestro_provider.sql.dialect import Dialect
from eltmaestro_provider.sql.trees import Node, Sql
from eltmaestro_provider.steps.base.extracting import Extracting
from eltmaestro_provider.steps.base.row_step import QueryCompiler
from eltmaestro_provider.steps.base.step import StepContext


@dataclass(frozen=True, kw_only=True)
class TaggedColumn(Element):
    """Tags a column for a later `<mask>`. A word of the column's comment in the database does the same."""

    tag = "column"
    name: str = attribute(COLUMN_NAME, "Tag the column with this name.")
    tags: tuple[str, ...] = attribute(NAMES, "Give it these tags, such as PII.")


@dataclass(frozen=True, kw_only=True)
class Table(Extracting):
    """Gives the rows of a table or view."""

    tag = "table"
    icon = "table"
    example = """
        <table id="orders" name="shop.orders"/>
        <target id="load" from="orders" table="dw.orders" mode="overwrite"/>
    """
    name: str = attribute(TABLE_NAME, "Read this table, given as name or schema.name.")
    exclude: tuple[str, ...] = attribute(COLUMN_NAMES, "Leave out these columns.", ())
    columns: tuple[TaggedColumn, ...] = child(TaggedColumn, ())

    def extract(self, context: StepContext, dialect: Dialect) -> Extract:
        table = dialect.parse_table(self.name)
        return Extract(dialect.table(table), table, self.exclude)

    def named_columns(self) -> list[tuple[str, Location]]:
        return [(column.name, column.where) for column in self.columns]

    def select(self, compiler: QueryCompiler) -> Sql:
        compiler.part.tags += ((column.name, column.tags) for column in self.columns)
        return super().select(compiler)

    def select_here(self, compiler: QueryCompiler) -> Node:
        table = compiler.platform.parse_table(self.name)
        catalog = compiler.catalog or (compiler.session and compiler.session.catalog)
        stored = catalog.columns(table) if catalog and (self.columns or self.exclude) else []
        for column in self.columns if stored else ():
            with located(column.where):
                require_column(column.name, stored, "<column>")
        if not (stored and self.exclude):
            return compiler.from_table(table)
        excluded = [require_column(name, stored, "exclude") for name in self.exclude]
        return compiler.from_table(table, [column.name for column in stored if column not in excluded])
