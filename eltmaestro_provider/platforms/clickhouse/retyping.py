"""Changing the types of a ClickHouse table's columns: in place, or in a copy that then takes the table's place."""

from __future__ import annotations

from collections.abc import Sequence

from eltmaestro_provider.platforms.clickhouse import statements
from eltmaestro_provider.platforms.clickhouse.layout import Layout, layout_of, partitions, row_of, writable_layout
from eltmaestro_provider.platforms.clickhouse.pending import Pending
from eltmaestro_provider.platforms.clickhouse.session import ClickHouseSession
from eltmaestro_provider.platforms.columns import Column, Family
from eltmaestro_provider.platforms.platform import Setting
from eltmaestro_provider.platforms.retyping import CannotRetype, Retyper, Retyping


class ClickHouseRetyper(Retyper):
    session: ClickHouseSession

    def null_arrays(self, column: Column) -> int:
        counts = self.session.null_arrays
        # A transform has renamed or computed a column that was not staged, so it could come from any that was.
        return counts.get(column.name, counts.total() if column.type.startswith("Array(") else 0)

    def _retype(self, changes: Sequence[Retyping], setting: Setting) -> None:
        layout = writable_layout(self.session, self.table)
        if layout.views:
            raise CannotRetype(f"the materialized view {layout.views[0]} would keep its types, and cut the new values")
        in_keys = f"{row_of(self.session, self.table)} AND (is_in_sorting_key OR is_in_partition_key)"
        keys = self.session.rows(f"SELECT name FROM system.columns WHERE {in_keys}")
        if all(_is_safe_in_place(change) and (change.old.name,) not in keys for change in changes):
            super()._retype(changes, setting)
        else:
            self._rebuild(layout, changes)

    def _rebuild(self, layout: Layout, changes: Sequence[Retyping]) -> None:
        session = self.session
        if session.rows(f"SELECT 1 FROM system.detached_parts WHERE {row_of(session, self.table)} AND reason = ''"):
            raise CannotRetype("it has detached parts, which an exchange with a copy would lose")
        before, copy = partitions(session, self.table), self.platform.table(session.new_scratch())
        names, rows = self._converted_rows(changes)
        session.execute(f"CREATE TABLE {copy}{self._redefined(layout.definition, changes)}")
        session.execute(f"INSERT INTO {copy} ({names}) SETTINGS insert_null_as_default = 0 {rows}")
        if (layout_of(session, self.table), partitions(session, self.table)) != (layout, before):
            raise CannotRetype("something else changed the table while it was being copied")
        Pending(session, layout.table).publish(statements.exchanging(self.name, copy))


def _is_safe_in_place(change: Retyping) -> bool:
    """MODIFY COLUMN reads a date in the server's zone, and multiplies a decimal to make it a float."""
    old, new = change.old.family, change.new.family
    if change.is_empty:
        return not change.new.refuses_null
    return (old is new and old is not Family.OTHER) or (old is Family.INTEGER and new in (Family.DECIMAL, Family.TEXT))
