"""Comparing an input's keys with the table's, to find the rows that earlier loads have missed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eltmaestro_provider.load.keys import key_columns
from eltmaestro_provider.load.load import DELETED, Load
from eltmaestro_provider.load.ranges import Range, delta_condition
from eltmaestro_provider.load.row_source import Inlet, RowSource
from eltmaestro_provider.load.staging import Stage
from eltmaestro_provider.load.statements import staging_query
from eltmaestro_provider.load.strategies import strategy_of
from eltmaestro_provider.load.tables import conformed
from eltmaestro_provider.platforms.columns import NUMBERS, Column, match_column, require_column
from eltmaestro_provider.platforms.dialect import TableName
from eltmaestro_provider.platforms.session import Session
from eltmaestro_provider.state.lowest import lowered, lowest_values
from eltmaestro_provider.state.position import Highest, Position


def scan_keys(inlet: Inlet, load: Load, delta: Range, source: RowSource) -> Stage:
    """Each key, with its value of the delta's column and, if the load has `delete_when`, its flag."""
    session, condition = inlet.session, (load.delete_when or "").casefold()
    columns = source.columns(inlet)
    wanted = [*key_columns(load.keys, columns), require_column(delta.column, columns, "deltaColumn")]
    wanted += (each for each in columns if re.search(rf"(?<!\w){re.escape(each.name.casefold())}(?!\w)", condition))
    rows = source.key_rows(inlet, [column.name for column in dict.fromkeys(wanted)])
    query = staging_query(session.platform, load, rows.query)
    table = rows.staged if rows.staged and query == rows.query else session.stage_query(query)
    return Stage(table, session.columns(table), 0)


def missed_rows(
    session: Session, load: Load, delta: Range, scan: Stage, quarantines: Sequence[TableName]
) -> Stage | None:
    """The scanned rows from before the delta's range that are neither in the table nor left out of it on purpose."""
    platform, column = session.platform, require_column(delta.column, scan.columns, "deltaColumn")
    keys = key_columns(load.keys, scan.columns)
    names = [each.name for each in dict.fromkeys((*keys, column))]
    older = f"SELECT * FROM {platform.table(scan.table)} WHERE NOT {delta_condition(platform, delta, column)}"
    session.prepare_stage(scan.table)
    if load.delete_when:
        deletes = f"(SELECT * FROM {platform.table(scan.table)} WHERE {DELETED})"
        older = strategy_of(platform).lacking(session, f"({older})", deletes, keys, names)
    for table in (load.table, *quarantines):
        stored = session.columns(table)
        pairs = [(own, key) for key in keys if (own := match_column(key.name, stored))]
        if len(pairs) == len(keys):
            others = conformed(platform, table, [(own, _stored_as_compared(own, key)) for own, key in pairs])
            older = strategy_of(platform).lacking(session, f"({older})", others, keys, names)
        elif table == load.table:
            return None  # The key is new, so all rows will be read.
    missed = session.stage_own(older)
    return Stage(missed, [column], count) if (count := session.count(missed)) else None


def start_for(session: Session, missed: Stage, start: Position) -> Highest | None:
    """The value from which a delta reads the missed rows. None if only reading all rows is sure to."""
    lowest = lowest_values(session, missed.table, missed.columns)
    return lowered(start, lowest, start).highest if lowest else None


def lowest_of_changed(session: Session, load: Load, stage: Stage, time_column: str) -> dict[str, str]:
    """The earliest time among the staged rows that the table lacks, or has with another time."""
    platform, stored, column = session.platform, session.columns(load.table), match_column(time_column, stage.columns)
    compared = list(dict.fromkeys((*key_columns(load.keys, stage.columns), column))) if column else []
    pairs = [(own, _stored_as_compared(own, each)) for each in compared if (own := match_column(each.name, stored))]
    if not column or len(pairs) < len(compared):
        return {}
    rows, others = platform.table(stage.table), conformed(platform, load.table, pairs)
    changed = strategy_of(platform).lacking(session, rows, others, compared, [column.name])
    return lowest_values(session, session.stage_own(changed), [column])


def _stored_as_compared(stored: Column, arriving: Column) -> Column:
    """A stored value may not fit the arriving type, so it is converted only if the two could not be compared."""
    is_alike = stored.family is arriving.family or {stored.family, arriving.family} <= set(NUMBERS)
    return stored.named(arriving.name) if is_alike else arriving
