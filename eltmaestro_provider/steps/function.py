from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute, child
from eltmaestro_provider.elements.kinds import BOOLEAN
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.fusion import Fusion
from eltmaestro_provider.steps.base.transform import OneInput, OutputColumn, select_list


@dataclass(frozen=True, kw_only=True)
class Function(OneInput):
    """Computes columns."""

    tag = "function"
    example = """
        <table id="orders" name="shop.orders"/>
        <function id="priced" from="orders" keep="true">
          <column name="euros" type="decimal(12,2)">cents / 100.0</column>
        </function>
        <target id="load" from="priced" table="dw.priced" mode="overwrite"/>
    """
    keep: bool = attribute(BOOLEAN, "Keep the input's columns too. A new one replaces any of its name.", False)
    columns: tuple[OutputColumn, ...] = child(OutputColumn, ())

    def select(self, fusion: Fusion) -> str:
        if not self.columns:
            raise EltError("<function> has no columns", 'add <column name="...">')
        relation = fusion.relation(self.source)
        items = {column.name.casefold(): column.item(fusion, self.inputs) for column in self.columns}
        if len(items) < len(self.columns):
            raise EltError("two columns have one name", "rename one")
        if self.keep:
            kept = fusion.columns_of(self.source)
            items = (
                {"*": "*"} if kept is None else {c.name.casefold(): fusion.platform.quote(c.name) for c in kept}
            ) | items
        fusion.row_by_row(self.source)
        return f"{select_list(items.values())}\nFROM {relation}"


STEP = Function
