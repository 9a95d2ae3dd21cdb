from __future__ import annotations

from dataclasses import dataclass, replace

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import TABLE_NAME
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.load.load import Versioning
from eltmaestro_provider.steps.base.step import StepContext
from eltmaestro_provider.steps.scd2 import KeepsVersions


@dataclass(frozen=True, kw_only=True)
class Scd4(KeepsVersions):
    """Keeps the current version of each key in one table, and superseded versions in another."""

    tag = "scd4"
    icon = "archive"
    example = """
        <table id="orders" name="shop.orders"/>
        <scd4 id="history" from="orders" table="dw.orders" historyTable="dw.order_history"
              keys="id" changedAt="updated_at"/>
    """
    history: str = attribute(TABLE_NAME, "Keep the superseded versions in this table.", xml_name="historyTable")

    def check(self, context: StepContext) -> None:
        super().check(context)
        parse = context.platform.parse_table
        if not self.deferred and parse(self.history) == parse(self.table):
            raise EltError("table and historyTable are the same", "use <scd2> for one table")

    def versioning(self, context: StepContext) -> Versioning:
        return replace(super().versioning(context), history_table=context.platform.parse_table(self.history))
