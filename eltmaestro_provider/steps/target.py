from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from eltmaestro_provider.elements.fields import Resolved, attribute
from eltmaestro_provider.elements.kinds import NAMES, TEXT, Kind, choice, one_of
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.ledger.records import StepSuccess
from eltmaestro_provider.loading.load import Load, Mode, Order, Window
from eltmaestro_provider.loading.preview import preview_statements
from eltmaestro_provider.loading.publish import Publisher, table_identity
from eltmaestro_provider.platforms.columns import Family
from eltmaestro_provider.platforms.session import DatabaseError
from eltmaestro_provider.steps.base.context import RunContext, StepContext
from eltmaestro_provider.steps.base.fusion import Fusion, NoRows
from eltmaestro_provider.steps.base.step import STEP_ID, Action, Outcome
from eltmaestro_provider.steps.base.writes import ALLOWS_DUPLICATES, Effect, Reading, Write
from eltmaestro_provider.windows.compute import narrowing
from eltmaestro_provider.windows.names import VALIDITY, WINDOWS, Bounds
from eltmaestro_provider.windows.walltime import EPOCH, format_time

_ORDER = re.compile(r'\s*(?:"((?:[^"]|"")+)"|(\w+))(?:\s+(asc|desc))?(?:\s+nulls\s+last)?\s*(?:,|\s|$)', re.IGNORECASE)


def _parse_order(text: str) -> tuple[Order, ...]:
    if not text.strip() or _ORDER.sub("", text).strip():
        raise EltError(f"{text!r} is not a list of columns", "write it like `changed desc, id`")
    return tuple(
        Order(quoted.replace('""', '"') or bare, direction.lower() == "desc")
        for quoted, bare, direction in _ORDER.findall(text)
    )


@dataclass(frozen=True, kw_only=True)
class Target(Action):
    """Writes a step's rows to a table: staged, checked, and published in one transaction."""

    tag = "target"
    source: str = attribute(STEP_ID, "The step that gives the rows.", resolved=Resolved.NEVER, xml_name="from")
    table: str = attribute(TEXT, "The table, as name or schema.name. It is created if it is missing.")
    mode: Mode = attribute(choice(Mode), "One of overwrite, append, merge and window.")
    keys: tuple[str, ...] = attribute(NAMES, "The columns that identify a row.", ())
    order_by: tuple[Order, ...] = attribute(Kind(_parse_order), "Of rows with one key, the first wins.", ())
    window_column: str | None = attribute(TEXT, "The date or time that places a row in the window.", None)
    window: Bounds | None = attribute(one_of(WINDOWS), "The window to replace: VALIDITY, or a cutoff window.", None)
    allows_duplicates: bool = attribute(
        ALLOWS_DUPLICATES, "Whether a keyless append may take rows that a window chose.", False, xml_name="duplicates"
    )

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,)

    @property
    def tables(self) -> tuple[str, ...]:
        return () if "table" in self.deferred else (self.table,)

    @property
    def _bounds(self) -> Bounds | None:
        return (self.window or VALIDITY) if self.mode is Mode.WINDOW else None

    def check(self, context: StepContext) -> None:
        context.platform.table(context.platform.parse_table(self.table))
        if "mode" in self.deferred:
            return
        if self.mode is Mode.MERGE and not self.keys:
            raise EltError("a merge needs keys", 'add keys="..." with the columns that identify a row')
        if self.mode is Mode.WINDOW and not self.window_column:
            raise EltError("a window load needs windowColumn", "add it, with the column that holds each row's time")
        if self.mode is not Mode.WINDOW and (self.window_column or self.window):
            raise EltError(f"a window has no effect with mode {self.mode}", 'use mode="window", or filter in a query')
        if self.order_by and not self.keys and self.mode is not Mode.WINDOW:
            raise EltError("orderBy has no effect without keys", "add keys, or remove it")

    def writes(self, context: StepContext) -> Iterator[Write]:
        effect = Effect.REPLACE if self.mode is Mode.OVERWRITE else Effect.MERGE
        if self.mode is Mode.APPEND and not self.keys:
            effect = Effect.APPEND

        def reading() -> Reading:
            from eltmaestro_provider.steps.base.sql_analysis import read_query

            return read_query(Fusion(context).rows_of(self.source).query, context.platform.dialect)

        table = context.platform.parse_table(self.table)
        yield Write(table, effect, self.where, reading, self._bounds, self.allows_duplicates)

    def lost_history(self, context: RunContext, last: StepSuccess) -> str | None:
        session = context.session(None)
        table = context.platform.parse_table(self.table)
        if not session.columns(table):
            return f"{table} does not exist"
        if not context.receipts(session).shows_load(last.run_uuid, last.step_id, table_identity(session, table)):
            return f"the warehouse has no receipt of its last load into {table}"
        return None

    def render(self, context: StepContext) -> str:
        return self._script(context, Fusion(context))

    def _script(self, context: StepContext, fusion: Fusion) -> str:
        rows = fusion.rows_of(self.source)
        statements = preview_statements(context.platform, self._load(context), rows.query)
        return ";\n".join((*fusion.preparations, *statements)) + ";"

    def run(self, context: RunContext) -> Outcome:
        self.check(context)
        session = context.session(None)
        load = self._load(context)
        receipts = context.receipts(session)
        claim = replace(context.claim, is_repeatable=lambda: load.is_repeatable)
        stored = session.columns(load.table)
        if stored and (receipt := receipts.honouring(claim)):
            return Outcome(receipt.rows, "this run has committed the load already, so nothing was added")
        feeds_directly = not context.sources[self.source].inputs
        text_columns = {column.name.casefold() for column in stored if column.family is Family.TEXT and feeds_directly}
        preview = Fusion(context)
        context.show(script := self._script(context, preview))
        if preview.reads_platform:
            context.wait_for_writers(session, script)
        publisher = Publisher(session, load)
        try:
            with session.transaction():
                rows = Fusion(context, session, frozenset(text_columns)).rows_of(self.source)
                changes = publisher.publish(rows, partial(self._refuse_narrower_input, context))
                target = table_identity(session, load.table)
                if publisher.created:
                    receipts.forget(target)
                receipts.write(claim, changes.read, target)
        except NoRows as reason:
            return Outcome(note=str(reason), skipped=True)
        except DatabaseError as error:
            # Until the rows are staged, a fault is in the steps that give them.
            error.where = error.where or (self if publisher.staged else context.sources[self.source]).where
            raise
        if window := publisher.load.window:
            bounds = [format_time(window.start or EPOCH), format_time(window.end)]
            return Outcome(changes.read, f"{changes} in [{', '.join(bounds)})", output={"window": bounds})
        return Outcome(changes.read, str(changes))

    def _load(self, context: StepContext) -> Load:
        window = None
        if (bounds := self._bounds) and self.window_column:
            start = context.time(bounds.start)
            window = Window(self.window_column, None if start == EPOCH else start, context.time(bounds.end))
        return Load(
            context.platform.parse_table(self.table), self.mode, context.setting, self.keys, self.order_by, window
        )

    def _refuse_narrower_input(self, context: RunContext, window: Window) -> None:
        for name in narrowing(context.chosen_by(), context.times, window.start or EPOCH, window.end):
            raise EltError(
                f"the input is filtered by ${name} [{format_time(context.times[name])}], which is narrower than the "
                f"window to replace [{format_time(window.start or EPOCH)}, {format_time(window.end)}), "
                "so rows would be lost",
                "filter by the target's own window, or not at all",
            )


STEP = Target
