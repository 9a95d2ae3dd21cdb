"""A connection to ClickHouse is in the job's zone, can stay with one server, and can stop its queries."""

from __future__ import annotations

import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from clickhouse_connect.driver.exceptions import ClickHouseError
from clickhouse_connect.driver.summary import QuerySummary
from urllib3.exceptions import HTTPError

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.platforms.base.connection import Connection
from eltmaestro_provider.platforms.base.database import WarehouseDialect
from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.platforms.base.task_services import SessionRequest
from eltmaestro_provider.platforms.clickhouse.types import column_of, nullable
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName
from eltmaestro_provider.sql.script import in_parentheses
from eltmaestro_provider.sql.trees import as_bare, col, raw, select

# Under `break`, a query that meets a limit of the user's profile gives part of its rows and no error.
_OVERFLOW_SETTING = re.compile(r"\w+_overflow_mode(_leaf)?")
_CODE = re.compile(r"Code: (\d+)\.")
_SESSION_NOT_FOUND = "372"
_TRIES = 200  # A load balancer may choose among many servers at random.
SERVER_ERROR = re.compile(r"Code: \d+\. DB::Exception: (.*)", re.DOTALL)
_QUOTED_SQL = re.compile(
    r"(?:\.? [Ii]n scope |: failed at position |:? [Ww]hile (?:processing|executing)| \(version ).*", re.DOTALL
)
_SESSION_SECONDS = 3600  # By default, a server allows no more.
_WAIT: dict[str, object] = {"wait_end_of_query": 1}  # Otherwise the status 200 may be sent before the statement fails.
# https://clickhouse.com/docs/operations/settings/settings
_STANDARD_SQL = {
    "join_use_nulls": 1,
    "prefer_column_name_to_alias": 1,
    "cast_keep_nullable": 1,
    "use_variant_as_common_type": 0,
    "union_default_mode": "DISTINCT",
    "except_default_mode": "DISTINCT",
    "intersect_default_mode": "DISTINCT",
    "final": 1,
}
_WHOLE_WRITES = {
    # A block that equals an earlier one would be dropped, though it may be new rows.
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "async_insert": 0,
    "distributed_foreground_insert": 1,
    # Each shard would keep the rows that it has read, whatever the sharding key says.
    "parallel_distributed_insert_select": 0,
    "distributed_ddl_output_mode": "throw",
    "distributed_ddl_task_timeout": 3600,
    "alter_sync": 2,
    "mutations_sync": 2,
    "lightweight_deletes_sync": 2,
    "lightweight_delete_mode": "alter_update",
    "max_partitions_per_insert_block": 0,
    # SQL for the history of a wide table is long.
    "max_query_size": 1 << 24,
    "max_ast_elements": 1_000_000,
}
T = TypeVar("T")


class ClickHouseConnection(Connection):
    def __init__(self, platform: WarehouseDialect, request: SessionRequest) -> None:
        super().__init__(platform, request)
        self._usual: dict[str, object] = {}
        self.server: str | None = None
        """This server runs all statements, once the connection is pinned."""
        self.is_balanced = False
        """This turns true when a request has reached another server."""
        self.null_arrays: Counter[str] = Counter()
        """No array takes NULL, so this counts the NULLs that were staged as empty arrays, by column name."""
        self.local_tables: re.Pattern[str] | None = None
        """A query that matches reads tables that only this server has, so their rows are sent to the shards."""
        with _database_errors():
            self.client = request.hook.get_client()
            self.settings = self.client.server_settings
            self.change({name: "throw" for name in self.settings if _OVERFLOW_SETTING.fullmatch(name)})
            self.is_cloud = "cloud_mode" in self.settings and self._setting("cloud_mode") == "1"
            # In Cloud, a server may otherwise answer before it has heard of another's latest rows.
            reads = {"select_sequential_consistency": 1} if self.is_cloud else {}
            reads |= {"final": 1, "skip_unavailable_shards": 0}
            self.change({n: v for n, v in reads.items() if n in self.settings and not self.settings[n].readonly})
            self.adds_final = "final" in self.settings and self._setting("final") == "1"
            if self.client.command("SELECT timezone()") != request.zone.key:
                self.client.set_client_setting("session_timezone", request.zone.key)

    def _setting(self, name: str) -> str:
        value = self.client.get_client_setting(name)
        return str(self.settings[name].value if value is None else value)

    def change(self, settings: Mapping[str, object]) -> None:
        """Apply the settings that the server has. A read-only user may change none, so a right value is left alone."""
        with _database_errors():
            for name, value in settings.items():
                if name in self.settings and self._setting(name) != str(value):
                    self.client.set_client_setting(name, value)

    def prepare_for_loads(self) -> None:
        self._usual = {name: self._setting(name) for name in _STANDARD_SQL if name in self.settings} | {"final": "0"}
        self.change({**_STANDARD_SQL, **_WHOLE_WRITES})

    def pin(self, server: str | None = None) -> None:
        """From now on, one server runs every statement: the given one, or the first to answer.

        A session exists on one server only, and with session_check any other refuses the request before it runs.
        https://clickhouse.com/docs/interfaces/http#using-clickhouse-sessions-in-the-http-protocol
        """
        client = self.client
        client.set_client_setting("session_timeout", client.get_client_setting("session_timeout") or _SESSION_SECONDS)
        for _ in range(_TRIES):
            client.set_client_setting("session_id", uuid.uuid4())
            self.server = self.fetch("SELECT concat(hostName(), ' ', toString(serverUUID()))")[0][0]
            if server in (None, self.server):
                client.set_client_setting("session_check", 1)
                return
            client.close_connections()
        raise _unreachable()

    def _send(self, request: Callable[[], T]) -> T:
        for _ in range(_TRIES):
            try:
                return request()
            except ClickHouseError as error:
                if not ((code := _CODE.search(str(error))) and code[1] == _SESSION_NOT_FOUND):
                    raise
            self.cancellation.check()
            self.is_balanced = True
            self.client.close_connections()  # Some load balancers choose a server only for each new connection.
        raise _unreachable()

    @contextmanager
    def usual_settings(self) -> Iterator[None]:
        """Run a view's query as it would run in anyone's session."""
        self.change(self._usual)
        try:
            yield
        finally:
            self.change(_STANDARD_SQL)

    def stop(self, condition: str) -> None:
        """End these queries of system.processes, and wait for any that cannot be stopped."""
        if self.fetch(f"SELECT 1 FROM system.processes WHERE {condition}"):
            self._kill(condition)

    def _kill(self, condition: str) -> None:
        request = replace(self.request, cancellation=Cancellation())
        with closing(ClickHouseConnection(self.platform, request)) as other:  # A session runs one query at a time.
            other.pin(self.server)
            while other.fetch(f"SELECT 1 FROM system.processes WHERE {condition}"):
                try:
                    other.execute(f"KILL QUERY WHERE {condition} SYNC")
                except DatabaseError as error:
                    if "NOTHING_TO_KILL" not in error.cause:
                        raise

    def _settings_for(self, sql: str) -> dict[str, object]:
        return {"prefer_global_in_and_join": 1} if self.local_tables and self.local_tables.search(sql) else {}

    @contextmanager
    def _query(self, label: str | None = None) -> Iterator[str]:
        label = label or uuid.uuid4().hex
        with self.cancellation.interruptible(lambda: self._kill(has_label(label))), _database_errors():
            yield label

    def execute(self, sql: str, label: str | None = None) -> int | None:
        with self._query(label) as used:
            settings = _WAIT | self._settings_for(sql)
            answer = self._send(lambda: self.client.command(_labelled(sql, used), settings=settings))
        return (answer.written_rows or None) if isinstance(answer, QuerySummary) else None

    def insert(self, target: str, format_name: str, blocks: Callable[[], Any]) -> int:
        """`blocks` gives a file or an iterator. Given bytes, the driver would send them again after a lost answer."""
        with self.recorder.change(f"INSERT INTO {target} FORMAT {format_name}"), self._query() as label:
            settings = _WAIT | {"query_id": label}
            summary = self._send(lambda: self.client.raw_insert(target, None, blocks(), settings, format_name))
            return int(summary.written_rows)

    def fetch(self, sql: str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self._query() as label:
            settings = self._settings_for(sql)
            rows = self._send(lambda: self.client.query(_labelled(sql, label), settings=settings).result_rows)
            return list(map(tuple, rows[:limit]))

    @contextmanager
    def arrow_stream(self, sql: str, **settings: int) -> Iterator[Any]:
        """Yield the body of the answer. A generator that is closed before it has read it all ends the query."""
        with self._query() as label:
            try:
                chosen = self._settings_for(sql) | settings
                body = self._send(lambda: self.client.raw_stream(_labelled(sql, label), None, chosen, "ArrowStream"))
                with closing(body):
                    yield body
            except GeneratorExit:
                with suppress(DatabaseError):  # Until the query ends, its session takes no other.
                    self._kill(has_label(label))
                raise

    def texts(self, sql: str, limit: int) -> list[tuple[str | None, ...]]:
        texts = (self.platform.functions.as_text(col(column.name, "q"), column) for column in self.describe(sql))
        items = (as_bare(text, f"eltmaestro_{number}") for number, text in enumerate(texts))
        return self.fetch(self.platform.sql(select(items, raw(in_parentheses(sql)), "q", limit=limit)))

    def describe(self, query: str) -> list[Column]:
        """Every column is described as Nullable, as it must be in a table that is made for these rows."""
        return [column_of(name, nullable(kind)) for name, kind, *_ in self.fetch(f"DESCRIBE {in_parentheses(query)}")]

    def count(self, table: TableName) -> int:
        """Count the stored rows, since with FINAL an append to a ReplacingMergeTree might not show."""
        return int(self.value(f"SELECT count() FROM {self.platform.table(table)} SETTINGS final = 0"))

    def forbid_writes(self) -> None:
        self.change({"readonly": 2})

    def close(self) -> None:
        self.client.close()


def _labelled(sql: str, label: str) -> str:
    return f"/* eltmaestro {label} */ {sql}"


def has_label(label: str) -> str:
    return f"query_id = '{label}' OR startsWith(query, '{_labelled('', label)}')"


def error_message(text: str) -> str:
    return _QUOTED_SQL.sub("", found[1] if (found := SERVER_ERROR.search(text)) else text).strip()


def _unreachable() -> DatabaseError:
    return DatabaseError(
        "no request reaches the ClickHouse server that holds this task's session, or the session has expired",
        "the server may have restarted or left its load balancer. Run the step again",
    )


@contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except (ClickHouseError, HTTPError) as error:
        raise DatabaseError(error_message(str(error))) from None
