"""The connection to a DuckDB file. The file takes one writer, so connections take turns."""

from __future__ import annotations

import copy
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.platforms.base.connection import Connection
from eltmaestro_provider.platforms.base.database import WarehouseDialect
from eltmaestro_provider.platforms.base.refusals import DatabaseError, FileInUse
from eltmaestro_provider.platforms.base.task_services import SessionRequest
from eltmaestro_provider.sql.columns import Column

log = logging.getLogger(__name__)
_QUIET = log.getChild("waiting")
_QUIET.setLevel(logging.WARNING)

_QUOTED_SQL = re.compile(r"\s*\nLINE (\d+):.*", re.DOTALL)


@dataclass
class OpenFile:
    database: duckdb.DuckDBPyConnection
    thread: threading.Thread | None
    """This is the thread whose session opened the file, or None if a source did."""
    is_read_only: bool
    users: int = 1

    def admits(self, is_source: bool, is_read_only: bool) -> bool:
        """A thread must not wait for itself, as it would with two connections that name one file."""
        is_own = self.thread is threading.current_thread()
        if is_source:
            return is_own or self.thread is None or self.is_read_only
        return is_own and self.is_read_only == is_read_only


# The file lock keeps other processes out; threads of this one share the open database and need their own.
_OPEN_FILES: dict[Path, OpenFile] = {}
_OPENING: dict[Path, threading.Lock] = {}


class DuckDBConnection(Connection):
    def __init__(self, platform: WarehouseDialect, request: SessionRequest, is_source: bool) -> None:
        super().__init__(platform, request)
        self._resources = ExitStack()
        self.file = self._resources.enter_context(_opened(request, is_source))
        self._driver = self._resources.enter_context(closing(self.file.database.cursor()))
        self._read_only = bool(request.hook.read_only)
        try:
            self.execute(f"SET TimeZone = {platform.literal(request.zone.key)}")
            self.execute("SET enable_progress_bar = false")
        except BaseException:
            self.close()
            raise

    @contextmanager
    def calling(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.cancellation.interruptible(self._driver.interrupt):
            try:
                yield self._driver
            except duckdb.Error as error:
                quoted = _QUOTED_SQL.search(str(error))
                cause = " ".join(_QUOTED_SQL.sub("", str(error)).split("\n"))
                raise DatabaseError(cause, line=int(quoted[1]) - 1 if quoted else None) from None

    def execute(self, sql: str) -> int | None:
        with self.calling() as connection:
            result = connection.execute(sql)
            # Results stream, so a query is read to its end or a late error would go unseen.
            first = batch = result.fetchmany(2048)
            while batch:
                batch = result.fetchmany(65536)
            counted = [column[0] for column in result.description or ()] == ["Count"]
            return int(first[0][0]) if counted and len(first) == 1 and isinstance(first[0][0], int) else None

    def fetch(self, sql: str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self.calling() as connection:
            result = connection.execute(sql)
            if limit is None:
                return result.fetchall()
            first = result.fetchmany(limit)
            # A result that is left unread keeps the connection from streaming the next, until a statement ends it.
            connection.execute("SELECT 1").fetchall()
            return first

    def texts(self, sql: str, limit: int) -> list[tuple[str | None, ...]]:
        return self.fetch(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM ({sql}\n)", limit)

    def describe(self, query: str) -> list[Column]:
        return [Column(name, kind) for name, kind, *_ in self.fetch(f"DESCRIBE ({query}\n)")]

    def roll_back(self) -> None:
        self._driver.rollback()

    def close(self) -> None:
        self._resources.close()

    def lock(self, name: str) -> None:
        """The session holds the whole file."""

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        yield

    def has_written(self) -> bool:
        """A session that only looks has the file open read-only, so it needs no `forbid_writes` either."""
        return not self._read_only

    def writers(self) -> None:
        """No other writer can be open while this session is."""


@contextmanager
def _opened(request: SessionRequest, is_source: bool) -> Iterator[OpenFile]:
    """Sources share a file that is only being read, and a thread's users share any. All else waits for it to close."""
    hook, database = request.hook, request.hook.get_database()
    if database.startswith(":memory:"):
        raise EltError("the DuckDB connection names no file, so its rows would vanish", "put a path in its host")
    path = Path(database).expanduser().resolve()
    if "://" not in database and not database.startswith("md:"):
        if is_source and not path.exists():
            raise EltError(f"there is no DuckDB file {path}", "check the connection's path")
        if is_source:
            _override(hook := copy.copy(hook), read_only=True)
        elif request.only_looks:
            # A file that does not exist yet is an empty database, and must not be created by looking at it.
            _override(hook, read_only=path.exists())
            hook.database = database if hook.read_only else ":memory:"
    file = _open_in_turn(request, hook, path, is_source)
    try:
        yield file
    finally:
        with _OPENING[path]:
            file.users -= 1
            if not file.users:
                _OPEN_FILES.pop(path).database.close()


def _override(hook: Any, **properties: object) -> None:
    """Give this one hook other values for properties that have no setters."""
    hook.__class__ = type(type(hook).__name__, (type(hook),), {"__module__": type(hook).__module__, **properties})


def _remove_old_spill(path: Path) -> None:
    """A killed process leaves the rows that it had spilt to disk. While this one writes, no other has the file open."""
    folder = path.with_name(f"{path.name}.tmp")
    with suppress(OSError):
        for spilt in folder.glob("duckdb_temp_*"):
            if not spilt.name.startswith(f"duckdb_temp_{os.getpid()}_"):
                spilt.unlink()
        folder.rmdir()


def _open_in_turn(request: SessionRequest, hook: Any, path: Path, is_source: bool) -> OpenFile:
    started, announced = time.monotonic(), False
    while True:
        holder = "another step of this run has it"
        with _OPENING.setdefault(path, threading.Lock()):
            file = _OPEN_FILES.get(path)
            if file and file.admits(is_source, hook.read_only):
                file.users += 1
                return file
            try:
                if not file:
                    thread = None if is_source else threading.current_thread()
                    _OPEN_FILES[path] = OpenFile(hook.get_conn(), thread, hook.read_only)
                    if not hook.read_only:
                        _remove_old_spill(path)
                    return _OPEN_FILES[path]
            except duckdb.Error as error:
                holder = str(error)
                if "Could not set lock" not in holder:
                    raise DatabaseError(holder, "check the connection's path") from None
                if hook.log is not _QUIET:  # The hook would announce each further try.
                    _override(hook := copy.copy(hook), log=_QUIET)
        waited = time.monotonic() - started
        if waited > request.lock_wait_seconds:
            raise FileInUse(
                f"the DuckDB file is still in use after {request.lock_wait_seconds:g} s: {holder}",
                "close it there, or raise [eltmaestro] lock_wait_seconds",
            )
        if waited > 2 and not announced:
            log.info("Waiting for the DuckDB file: %s", holder)
            announced = True
        request.cancellation.sleep(min(1.0, 0.02 + waited / 20))
