"""Find the site's connections, and look into their catalogs for a person who is waiting for the answer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.airflow_internals import hook_class_of, stored_connection_ids
from eltmaestro_provider.hooks.connections import environment_connection_ids, find_connection
from eltmaestro_provider.hooks.platform import PLATFORM_EXTRA, PlatformHook
from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.job.checks import ConnectionNeed
from eltmaestro_provider.job.site import Site
from eltmaestro_provider.platforms.base.database import Database
from eltmaestro_provider.platforms.base.platform import Platform
from eltmaestro_provider.platforms.base.refusals import FileInUse
from eltmaestro_provider.platforms.base.source import Source
from eltmaestro_provider.platforms.registry import all_platforms, dialect_for_connection, platform_for_connection
from eltmaestro_provider.run.tasks.execution import masking_errors

T = TypeVar("T")

ANSWER_SECONDS = 15.0
"""This leaves a suspended cloud warehouse the time to resume."""
LOCK_SECONDS = 2.0
THREAD_NAME = "eltmaestro-browsing"


@dataclass(frozen=True)
class KnownConnection:
    id: str | None
    """The embedded database has no id."""
    type: str
    platform: str | None
    has_tables: bool


def embedded_platform(site: Site) -> Platform:
    return next(platform for platform in all_platforms().values() if platform.embedded_connection(site.folder))


def known_connections(site: Site, named: Iterable[str]) -> list[KnownConnection]:
    """A secrets backend cannot list its connections, so it is asked for those that are `named`."""

    def find_all(cancellation: Cancellation) -> list[KnownConnection]:
        ids = {*stored_connection_ids(), *named}
        # An environment variable serves every spelling of its id, so the one that is in use is shown.
        ids |= environment_connection_ids() - set(map(str.lower, ids))
        return list(filter(None, map(_known_connection, sorted(ids, key=lambda each: (each.casefold(), each)))))

    embedded = embedded_platform(site)
    found = _in_time(find_all, "Airflow's store of connections", ANSWER_SECONDS)
    return [KnownConnection(None, embedded.connection_types[0], embedded.code, True), *found]


def _known_connection(conn_id: str) -> KnownConnection | None:
    try:
        if (connection := find_connection(conn_id)) is None:
            return None
    except EltError:  # It is listed, since an attempt to open it says what is wrong with it.
        return KnownConnection(conn_id, "", None, True)
    conn_type, code = connection.conn_type or "", connection.extra_dejson.get(PLATFORM_EXTRA)
    with suppress(EltError):
        return KnownConnection(conn_id, conn_type, platform_for_connection(conn_id, conn_type, code).code, True)
    is_known = bool(dialect_for_connection(conn_type, None).connection_types)
    return KnownConnection(
        conn_id, conn_type, None, is_known or hasattr(hook_class_of(conn_type), "get_sqlalchemy_engine")
    )


def look_into(
    site: Site,
    conn_id: str | None,
    ask: Callable[[Source], T],
    platform: Platform | None = None,
    seconds: float | None = None,
) -> T:
    """Open a connection for reading, ask it something, and close it. If `platform` is given, it must lead to that."""

    def answer(cancellation: Cancellation) -> T:
        hook = PlatformHook(replace(site, lock_wait_seconds=LOCK_SECONDS))
        try:
            with _opened(hook, conn_id, platform, cancellation) as source:
                return ask(source)
        except FileInUse as error:
            raise EltError(error.cause, "try again when the run or the program that has it has ended") from None

    return _in_time(
        answer, f"connection {conn_id!r}" if conn_id else "the embedded database", seconds or ANSWER_SECONDS
    )


@contextmanager
def _opened(
    hook: PlatformHook, conn_id: str | None, platform: Platform | None, cancellation: Cancellation
) -> Iterator[Source]:
    site = hook.site
    dialect: Database
    if conn_id:
        if platform:
            hook.check(ConnectionNeed(conn_id, None, platform))
        dialect = platform or hook.dialect(conn_id)
    else:
        dialect = platform = platform or embedded_platform(site)
        fields = platform.embedded_connection(site.folder)
        if fields and not Path(fields["host"]).exists():
            # Until the first run there is no file. A session that only looks sees that as an empty database.
            with closing(hook.open(None, platform, site.zone, cancellation, only_looks=True)) as session:
                yield session.as_source()
            return
    with closing(hook.open_source(conn_id, dialect, site.zone, cancellation)) as source:
        yield source


def _in_time(work: Callable[[Cancellation], T], what: str, seconds: float) -> T:
    """Few drivers can be stopped while they connect, so the work has a thread that is left to end by itself."""
    result: Future[T] = Future()

    def run() -> None:
        cancellation = Cancellation()
        try:
            # The query is stopped a little after the wait has ended, so that the message is always the one below.
            with masking_errors(SECRETS), cancellation.after(timedelta(seconds=seconds + 0.5)):
                value = work(cancellation)
        except EltError as error:
            result.set_exception(error)
        else:
            result.set_result(value)

    threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()
    try:
        return result.result(seconds)
    except TimeoutError:
        remedy = "check that the database is up, can be reached and is not locked, and try again"
        raise EltError(f"{what} did not answer within {seconds:g} s", remedy) from None
