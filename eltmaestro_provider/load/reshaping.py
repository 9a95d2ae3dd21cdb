"""What a load does about the rows that its table got while the input had other columns or keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.load.fit import converted
from eltmaestro_provider.load.keys import grouping, key_columns
from eltmaestro_provider.load.load import Load, Mode
from eltmaestro_provider.load.row_hash import row_hash
from eltmaestro_provider.load.statements import Publication
from eltmaestro_provider.platforms.columns import Column, require_column
from eltmaestro_provider.platforms.session import Session
from eltmaestro_provider.platforms.table_rules import TableRules


def with_dropped_columns(session: Session, publication: Publication, rules: TableRules) -> Publication:
    """A row that a merge updates loses its values in the columns that the input no longer has, as a new row would."""
    load, platform = publication.load, session.platform
    if load.mode is not Mode.MERGE or not load.columns.dropped:
        return publication
    dropped = [
        column
        for column in session.columns(load.table)
        if column.name.casefold() in load.columns.dropped
        and not (column.refuses_null or column.name in rules.never_null or column.name in rules.generated)
    ]
    nulls = "".join(f", CAST(NULL AS {column.type}) AS {platform.quote(column.name)}" for column in dropped)
    names = [*publication.columns, *(column.name for column in dropped)]
    return replace(publication, source=f"(SELECT s.*{nulls} FROM {publication.source} AS s)", columns=names)


def with_unfilled_columns(publication: Publication) -> Publication:
    """An append by key leaves stored rows alone, but for the columns that they never had."""
    load = publication.load
    if load.mode is not Mode.APPEND or not (load.keys and load.backfilled):
        return publication
    old = [name for name in publication.columns if name.casefold() not in load.columns.unfilled]
    return replace(publication, load=replace(load, mode=Mode.MERGE, order=()), not_updated=old)


def rows_under_former_keys(session: Session, load: Load, source: str, columns: Sequence[Column]) -> str | None:
    """A condition for the stored rows that arriving ones replace, although their present keys cannot show it."""
    if not load.columns.has_new_keys or load.mode is Mode.OVERWRITE:
        return None
    platform, keys, stored = session.platform, key_columns(load.keys, columns), session.columns(load.table)
    target, new = platform.table(load.table), [key for key in keys if key.name.casefold() in load.columns.unfilled]

    def among(own: Sequence[Column], rows: str) -> str:
        digest = row_hash(platform, load.template, own)
        table = session.stage_own(f"SELECT DISTINCT {digest} AS digest FROM {rows} AS s")
        return f"{digest} IN (SELECT digest FROM {platform.table(table)})"

    if not new:
        # Under a shorter key, rows that used to differ are copies of one.
        names = ", ".join(platform.quote(key.name) for key in keys)
        copies = f"(SELECT {names} FROM {target} GROUP BY {grouping(platform, keys)} HAVING count(*) > 1)"
        return f"{among(keys, copies)} AND {among(keys, source)}"
    is_old = f"{platform.quote(new[0].name)} IS NULL"
    pairs = [
        (require_column(now, columns, "keys"), require_column(former, stored, "keys"))
        for former, now in load.columns.former_keys
    ]
    # An input that is itself a copy keeps a renamed key's old column, with nothing in it.
    counts = "".join(f", count({platform.quote(column.name)})" for column, _ in pairs)
    total, *filled = session.ask(f"SELECT count(*){counts} FROM {source} AS s")[0]
    if not pairs or (total and not all(filled)):
        if not load.removes_absent and session.ask(f"SELECT 1 AS one FROM {target} WHERE {is_old} LIMIT 1"):
            raise unmatched_key(load, new[0].name)
        return None
    items = (f"{converted(platform, platform.quote(a.name), a, b)} AS {platform.quote(b.name)}" for a, b in pairs)
    arriving = f"(SELECT {', '.join(items)} FROM {source} AS s)"
    return f"{is_old} AND {among([former for _, former in pairs], arriving)}"


def unmatched_key(load: Load, name: str) -> EltError:
    return EltError(
        f"the rows of {load.table} have no {name}, which is now a key, and nothing else matches them with the input's",
        "if the column was renamed, rename it in that table too; otherwise fill it there, or empty the table",
    )
