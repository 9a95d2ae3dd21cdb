"""Publishing staged rows by a load's mode, inside the caller's transaction."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.loading.keys import key_matches, one_row_per_key
from eltmaestro_provider.loading.load import DELETED, Changes, Load, Mode
from eltmaestro_provider.loading.staging import Stage, as_time
from eltmaestro_provider.loading.statements import Effect, Publication
from eltmaestro_provider.loading.tables import fit_table
from eltmaestro_provider.platforms.columns import Column, match_column, require_column
from eltmaestro_provider.platforms.session import Session

log = logging.getLogger(__name__)


def publish(session: Session, load: Load, stage: Stage, changes: Changes) -> None:
    if load.mode in (Mode.OVERWRITE, Mode.WINDOW) and (others := session.cascading_tables(load.table)):
        raise EltError(
            f"replacing rows of {load.table} would change rows of {', '.join(others)} through a foreign key",
            'use mode="merge", or remove the key\'s ON DELETE action',
        )
    fitted = fit_table(session, load, stage, changes)
    columns = fitted.columns
    if load.mode is Mode.WINDOW and not load.keys:
        candidates = (session.primary_key(load.table), stage.primary_key)
        usable = (key for key in candidates if key and all(match_column(name, columns) for name in key))
        load = replace(load, keys=tuple(next(usable, ())))
    load = with_stored_names(load, columns)
    names = [column.name for column in columns]
    source, matches = fitted.source, []
    if load.keys:
        session.prepare_stage(stage.table)
        source = one_row_per_key(
            session, source, load.keys, load.order, [*names, DELETED] if load.delete_when else names
        )
        matches = key_matches(session, source, load.keys)
    time_sql = (
        as_time(session.platform, require_column(load.window.column, columns, "windowColumn")) if load.window else ""
    )
    updates_every_match = load.mode is Mode.MERGE and not load.order and bool(set(names) - set(load.keys))
    update_log = session.update_log(load.table, matches[0].keys) if updates_every_match and matches else None
    publication = Publication(session.platform, load, source, names, time_sql, matches, update_log)
    apply(session, publication.statements(), changes)


def with_stored_names(load: Load, columns: Sequence[Column]) -> Load:
    return replace(
        load,
        keys=tuple(require_column(name, columns, "keys").name for name in load.keys),
        order=tuple(replace(o, column=require_column(o.column, columns, "orderBy").name) for o in load.order),
    )


def apply(session: Session, statements: Iterable[tuple[Effect, str]], changes: Changes) -> None:
    for effect, statement in statements:
        log.debug("%s", statement)
        setattr(changes, effect, getattr(changes, effect) + (session.execute(statement) or 0))
