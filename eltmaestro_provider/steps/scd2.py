from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from eltmaestro_provider.elements.fields import Resolved, attribute
from eltmaestro_provider.elements.kinds import BOOLEAN, COLUMN_NAME, COLUMN_NAMES, SQL, TEXT, one_of
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.load.load import Load, Mode, Order, Versioning
from eltmaestro_provider.sql.writes import Effect, Write
from eltmaestro_provider.steps.base.input_rows import input_reading
from eltmaestro_provider.steps.base.publishing import Publishing
from eltmaestro_provider.steps.base.step import StepContext
from eltmaestro_provider.steps.base.transform import ORDER
from eltmaestro_provider.variables.resolver import Text
from eltmaestro_provider.windows.walltime import parse_timestamp


@dataclass(frozen=True, kw_only=True)
class KeepsVersions(Publishing):
    """This is the base of `<scd2>` and `<scd4>`, which differ only in where they keep the old versions."""

    keys: tuple[str, ...] = attribute(COLUMN_NAMES, "These columns identify a thing across its versions.")
    track: tuple[str, ...] = attribute(
        COLUMN_NAMES, "Only changes in these columns open a version. By default, all do.", ()
    )
    changed_at: str | None = attribute(
        COLUMN_NAME, "This column has the time of each change. By default, the run's clock is used.", None
    )
    order_by: tuple[Order, ...] = attribute(ORDER, "Of rows with one key and time, the first in this order wins.", ())
    surrogate_key: str | None = attribute(TEXT, "Add a column of this name, which numbers the versions.", None)
    closes_absent: bool = attribute(
        one_of({"ignore": False, "close": True}), "Do this with keys that the input lacks.", False, xml_name="deletes"
    )
    delete_when: Text | None = attribute(
        SQL, "An input row that meets this SQL condition closes its key.", None, resolved=Resolved.BY_STEP
    )
    backfill: bool = attribute(BOOLEAN, "With `changedAt`, read all rows once when the input gains a column.", True)
    valid_from: str = attribute(TEXT, "This column gets the time at which a version starts.", "valid_from")
    valid_to: str = attribute(TEXT, "This column gets the time at which a version ends.", "valid_to")
    is_current: str = attribute(TEXT, "This column is true for each key's open version.", "is_current")

    @property
    def _backfills(self) -> bool:
        """Without their own times, old rows would be taken for changes of today."""
        return self.backfill and bool(self.changed_at)

    def check(self, context: StepContext) -> None:
        super().check(context)
        if not self.keys:
            raise EltError(f"<{self.tag}> needs keys", "name the columns that identify a thing")

    def writes(self, context: StepContext) -> Iterator[Write]:
        for table in self.written_tables(context.at(self.connection)):
            yield Write(
                table,
                Effect.MERGE,
                self.where,
                partial(input_reading, context, self.source),
                self.connection,
                has_keys=True,
                replaces_by_key=True,
                needs_all_rows=self.closes_absent,
                keeps_versions=True,
                dates_by_clock=not self.changed_at,
                backfills=self._backfills,
            )

    def load(self, context: StepContext) -> Load:
        delete_when = context.resolver.sql(self.delete_when, context.platform.syntax) if self.delete_when else None
        load = Load(context.platform.parse_table(self.table), Mode.MERGE, context.setting, self.keys, self.order_by)
        return replace(load, delete_when=delete_when, widens=self.widen, backfills=self._backfills)

    def versioning(self, context: StepContext) -> Versioning:
        return Versioning(
            high_date=parse_timestamp(context.platform.high_date),
            valid_from=self.valid_from,
            valid_to=self.valid_to,
            is_current=self.is_current,
            track=self.track,
            changed_at=self.changed_at,
            surrogate_key=self.surrogate_key,
            closes_absent=self.closes_absent,
            history_table=None,
        )


@dataclass(frozen=True, kw_only=True)
class Scd2(KeepsVersions):
    """Keeps [every version](history.md) of each key in one table. A change closes the old row and opens a new one."""

    tag = "scd2"
    icon = "layers"
    example = """
        <table id="customers" name="shop.customers"/>
        <scd2 id="history" from="customers" table="dw.customers" keys="id"
              surrogateKey="customer_key" deletes="close"/>
    """
