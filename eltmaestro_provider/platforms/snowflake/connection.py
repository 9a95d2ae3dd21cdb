"""The connection to Snowflake guards its transactions against DDL, and ends those that killed tries left open."""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, time
from decimal import Decimal
from time import monotonic
from typing import Any

from snowflake.connector import DictCursor, Error
from snowflake.connector.constants import FIELD_ID_TO_NAME
from snowflake.connector.cursor import SnowflakeCursor

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.platforms.base.connection import Connection
from eltmaestro_provider.platforms.base.database import WarehouseDialect
from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.platforms.base.task_services import SessionRequest
from eltmaestro_provider.platforms.snowflake.sql import SYNTAX, column_of
from eltmaestro_provider.secrets.masking import without_credentials
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.lexer import blank_out, regions
from eltmaestro_provider.sql.script import in_parentheses
from eltmaestro_provider.sql.trees import Node, exp, quoted

log = logging.getLogger(__name__)

# These override whatever the account or the connection says.
_PARAMETERS = {
    "AUTOCOMMIT": True,
    "ROWS_PER_RESULTSET": 0,  # Another value would cut each result in silence.
    "ABORT_DETACHED_QUERY": True,  # A killed worker's query ends within five minutes.
    "CLIENT_SESSION_KEEP_ALIVE": True,  # Temporary tables must outlast a slow source.
    # Variables and our own literals are in ISO 8601.
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
}
_NO_SUCH_OBJECT = 2003
_REMEDIES = {
    606: "name a warehouse that the role may use in the connection",
    90105: "name a database that the role may use in the connection",
    90106: "name a schema that the role may use in the connection",
}
_LINE = re.compile(r"error line (\d+) at position")
_CATCH_UP_SECONDS = 30
_RESULT_TYPES = {"FIXED": "NUMBER({precision},{scale})", "REAL": "FLOAT", "TEXT": "VARCHAR({length})"}

# The statements of a block may be inside its strings, so those are searched too, and $$ hides no comment.
_BLOCK_SYNTAX = replace(SYNTAX, dollar_quotes=False)
_CHANGES_NOTHING = re.compile(r"\s*+(?:SELECT|SHOW|DESC|DESCRIBE|EXPLAIN|USE|SET|UNSET|ALTER\s+SESSION)\b", re.I)
_DDL = re.compile(r"\s*+(CREATE|ALTER|DROP|UNDROP|COMMENT|GRANT|REVOKE)\b", re.I)
_RUNS_OTHERS = re.compile(r"\s*+(?:BEGIN|DECLARE|EXECUTE)\b", re.I)
_OBJECTS = "TABLE|VIEW|SCHEMA|DATABASE|SEQUENCE|STAGE|STREAM|TASK|PIPE|FUNCTION|PROCEDURE|FORMAT|WAREHOUSE|TAG|POLICY"
_INNER_DDL = re.compile(
    rf"\b(CREATE|ALTER|DROP|UNDROP|COMMENT(?=\s+(?:ON|IF)\b)|GRANT|REVOKE)\s+(?:[\w,]+\s+){{0,5}}?(?:{_OBJECTS})\b",
    re.I,
)
_INNER_CHANGE = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|COPY|TRUNCATE|CALL)\b", re.I)


class MissingObject(DatabaseError):
    """The object does not exist, or the role may not see it. Snowflake does not say which."""


class SnowflakeConnection(Connection):
    def __init__(self, platform: WarehouseDialect, request: SessionRequest) -> None:
        super().__init__(platform, request)
        given = request.hook.connection.extra_dejson.get("session_parameters") or {}
        wanted = {"QUERY_TAG": "eltmaestro"} | {name.upper(): value for name, value in given.items()}
        request.hook.session_parameters = wanted | _PARAMETERS | {"TIMEZONE": request.zone.key}
        try:
            self._driver = request.hook.get_conn()
        except Exception as error:  # The hook raises errors of its own for a key or an OAuth request.
            raise DatabaseError(_message(error), "check the connection's settings") from None
        self._driver.arrow_number_to_decimal_setter = True  # Otherwise a NUMBER with a scale arrives as a float.
        self.first_database = self.current_names()[0]
        self._transaction = Transaction(self, ())

    def current_names(self) -> tuple[str, str]:
        """The current database and schema need no query, since they come with each of the server's answers."""
        return self._driver.database or "", self._driver.schema or ""

    @contextmanager
    def cursor(self, kind: type[Any] = SnowflakeCursor, *, is_cleanup: bool = False) -> Iterator[Any]:
        """Yield a cursor whose errors become ours. With `is_cleanup`, it works even in a cancelled step."""
        with (Cancellation() if is_cleanup else self.cancellation).interruptible(self._cancel):
            try:
                with self._driver.cursor(kind) as cursor:
                    yield cursor
            except OSError as error:  # A result's download fails in this way, and names its signed address.
                raise DatabaseError(_message(error), "run it again") from None
            except Error as error:
                cause = _message(error)
                line = int(found[1]) - 1 if (found := _LINE.search(cause)) else None
                failure = MissingObject if error.errno == _NO_SUCH_OBJECT else DatabaseError
                raise failure(cause, _REMEDIES.get(error.errno, ""), line) from None

    def _cancel(self) -> None:
        with self._driver.cursor() as cursor:
            cursor.execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({self._driver.session_id})")

    def records(self, sql: str, *, is_cleanup: bool = False) -> list[dict[str, Any]]:
        """Run a statement that changes no table's rows, and so need not begin the transaction."""
        with self.recorder.lookup(sql), self.cursor(DictCursor, is_cleanup=is_cleanup) as cursor:
            return list(cursor.execute(sql))

    @contextmanager
    def _executed(self, sql: str) -> Iterator[Any]:
        if self.in_transaction:
            self._transaction.admit(sql)
        with self.cursor() as cursor:
            yield cursor.execute(sql)

    def execute(self, sql: str) -> int | None:
        """The connector's `rowcount` will not do, since it counts a query's rows too, and a COPY's files."""
        with self._executed(sql) as cursor:
            names = [column.name for column in cursor.description or ()]
            counts = [n for n, name in enumerate(names) if name.startswith("number of rows ") or name == "rows_loaded"]
            return sum(int(row[n] or 0) for row in cursor for n in counts) if counts else None

    def execute_tree(self, statement: Node) -> int | None:
        """A script may have moved to another database by the time that its checkpoint is written."""
        has_moved = self.first_database != self.current_names()[0]
        return super().execute_tree(self._in_first_database(statement) if has_moved else statement)

    def _in_first_database(self, tree: Node) -> Node:
        tree = tree.copy()
        for table in tree.find_all(exp.Table):
            if self.first_database and table.db and not table.catalog:
                table.set("catalog", quoted(self.first_database))
        return tree

    def fetch(self, sql: str, limit: int | None = None) -> list[tuple[Any, ...]]:
        with self._executed(sql) as cursor:
            return list(cursor.fetchall() if limit is None else cursor.fetchmany(limit))

    def texts(self, sql: str, limit: int) -> list[tuple[str | None, ...]]:
        return [tuple(None if value is None else self._text(value) for value in row) for row in self.fetch(sql, limit)]

    def _text(self, value: object) -> str:
        if isinstance(value, datetime | time):
            if isinstance(value, datetime) and value.tzinfo:
                value = value.astimezone(self.request.zone)
            fraction = f".{value.microsecond:06}"
            return str(value).replace(fraction, fraction.rstrip("0"))
        if isinstance(value, bytes | bytearray):
            return value.hex()
        if isinstance(value, Decimal):
            return f"{value:f}"
        return str(value).lower() if isinstance(value, bool) else str(value)

    def result_columns(self, query: str) -> list[Any]:
        """Return the connector's description of each column. The query is compiled, and not run."""
        with self.cursor() as cursor:
            return list(cursor.describe(f"SELECT * FROM {in_parentheses(query)} q"))

    def describe(self, query: str) -> list[Column]:
        return [column_of(column.name, _type_name(column)) for column in self.result_columns(query)]

    def begin(self) -> None:
        self._transaction = Transaction(self, map(self._lock_tag, self._held))

    def commit(self) -> None:
        if self._transaction.is_open:
            self.records("COMMIT")

    def roll_back(self) -> None:
        if self._transaction.is_open:
            self.records("ROLLBACK", is_cleanup=True)

    def _lock_tag(self, name: str) -> str:
        return hashlib.sha256(f"{self.first_database} {name}".encode()).hexdigest()[:16].upper()

    def _after_locking(self, name: str) -> None:
        """Snowflake would let the transaction of the lock's last holder block us for five minutes."""
        for transaction in self.records("SHOW TRANSACTIONS"):
            if self._lock_tag(name) in (transaction["name"] or ""):
                self.task.confirm_live()  # Otherwise the transaction could be a later try's.
                log.warning("Rolling back transaction %s, which a killed try left open", transaction["id"])
                self.records(f"SELECT SYSTEM$ABORT_TRANSACTION({int(transaction['id'])})")

    def catch_up(self, query: Node) -> None:
        """Only a session that starts after a commit is sure to see it, and this one holds the temporary tables.

        See https://docs.snowflake.com/en/sql-reference/transactions#read-consistency-across-sessions.
        """
        sql = self.platform.sql(self._in_first_database(query))

        def answer(connection: SnowflakeConnection) -> list[dict[str, Any]] | None:
            with suppress(MissingObject):
                return connection.records(sql)
            return None

        with closing(SnowflakeConnection(self.platform, self.request)) as fresh:
            latest = answer(fresh)
        deadline = monotonic() + _CATCH_UP_SECONDS
        while answer(self) != latest:
            if monotonic() > deadline:
                raise DatabaseError("this session does not see another's commit to the table yet", "run the step again")
            self.cancellation.sleep(0.25)

    def close(self) -> None:
        with suppress(Error):
            self._driver.close()


class Transaction:
    """BEGIN waits for the first statement that may change rows, so that a script can make its tables first.

    Reads lose nothing by that, since each sees what was committed when it began, in a transaction or not.
    The transaction's name lists its locks, by which a later try can find and end it if its worker is killed.
    """

    def __init__(self, connection: SnowflakeConnection, lock_tags: Iterable[str]) -> None:
        self._connection, self._name = connection, "_".join(("ELTMAESTRO", *lock_tags))
        self.is_open = False

    def admit(self, sql: str) -> None:
        """Begin if the statement needs it, and refuse DDL that would cut the transaction in two."""
        code = blank_out(sql, (region for region in regions(sql, _BLOCK_SYNTAX) if region.is_comment))
        if _CHANGES_NOTHING.match(code):
            return
        block = code if _RUNS_OTHERS.match(code) else ""
        if ddl := _DDL.match(code) or _INNER_DDL.search(block):
            if _INNER_CHANGE.search(block):
                raise DatabaseError(
                    f"on Snowflake, {ddl[1].upper()} would end the transaction, and a retry would repeat the block's "
                    "changes",
                    'move it in front of the block, or set transaction="false"',
                )
            if self.is_open:
                raise DatabaseError(
                    f"on Snowflake, {ddl[1].upper()} would commit the changes before it, and a retry would repeat them",
                    'move it before them or to a step of its own, or set transaction="false"',
                )
        elif not self.is_open:
            self.is_open = True
            self._connection.records(f"BEGIN TRANSACTION NAME {self._name}")


def _message(error: Exception) -> str:
    return without_credentials(" ".join(str(getattr(error, "raw_msg", None) or error).split()))


def _type_name(column: Any) -> str:
    family = FIELD_ID_TO_NAME[column.type_code]
    spelling = f"{family}({{scale}})" if family.startswith("TIME") else _RESULT_TYPES.get(family, family)
    return spelling.format(precision=column.precision, scale=column.scale, length=column.internal_size)
