"""A source is an open connection that rows are extracted from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.platforms.base.statement_log import Recorder
from eltmaestro_provider.platforms.base.writers import Writers
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import Dialect, TableName

if TYPE_CHECKING:
    import pyarrow as pa

    from eltmaestro_provider.files.formats.stream import Stream

Scalar = int | float | Decimal | date | datetime | str
"""A datetime without a zone is a wall time in the job's zone. A value that Python cannot hold comes as text."""


class Source(ABC):
    """A source changes nothing, raises DatabaseError for the driver's errors, and heeds its request's cancellation.

    One thread uses it at a time, and reads one stream at a time.
    """

    has_snapshots: bool
    """Whether all that is read after `begin` shows one state of the database."""
    shares_snapshots: ClassVar[bool] = False
    """Whether its twins see that state too."""
    enforces_keys: ClassVar[bool] = True
    """Whether two rows can never share a `primary_key`."""
    has_zero_dates: ClassVar[bool] = False
    """Whether a date's year, month or day can be 0. Such a value is read as NULL, and is compared as a date."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.recorder = Recorder(dialect.syntax)

    @abstractmethod
    def begin(self) -> None:
        """Take the snapshot, which lasts until `end` or `close`. A second call does nothing."""

    def end(self) -> None:  # noqa: B027
        """Give the snapshot up, so that `begin` takes a new one."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def twin(self) -> Source | None:
        """Open and begin a further connection for another thread. Return None if there can be none."""

    @abstractmethod
    def stream(self, query: str, like: Stream | None = None) -> Stream:
        """Describe the query now, and run it when the stream is read.

        `like` is a stream of this source, or a twin, for more of the same rows. Its columns come first in the
        query, and keep its types.
        """

    def extract(self, query: str, like: Stream | None = None) -> Stream:
        """Return the `stream` of the user's rows, each reading of which is recorded."""
        with self.recorder.lookup(query):
            stream = self.stream(query, like)
        stream.reading = partial(self.recorder.work, query)
        return stream

    @abstractmethod
    def values(self, query: str) -> list[tuple[Scalar | None, ...]]:
        """Return the rows of a small result."""

    @abstractmethod
    def literal(self, value: Scalar, column: pa.Field) -> str:
        """Return SQL for a value to compare with a column of a stream's outline."""

    @abstractmethod
    def table_names(self, schema: str) -> list[str]:
        """List the tables that hold each of the schema's rows once: no views, and no partitions beside their parent."""

    @abstractmethod
    def primary_key(self, table: TableName) -> list[str]:
        """Return the columns of a primary key that is meant to be unique, if the table declares one."""

    def column_names(self, table: TableName) -> list[str]:
        """Return no names if the table is missing or forbidden, as a table behind a view may be."""
        try:
            return self.select_list(table) or self.stream(f"SELECT * FROM {self.dialect.table(table)}").outline.names
        except DatabaseError:
            return []

    def select_list(self, table: TableName) -> list[str]:
        """Return all of the table's columns if `SELECT *` would leave some out, and otherwise none."""
        return []

    def view_definition(self, table: TableName) -> str:
        """Return a view's query or CREATE VIEW statement. It is empty for a table, or if the source does not tell."""
        return ""

    def comments(self, table: TableName) -> dict[str, str]:
        """Return the comments on the table's columns, by column name."""
        return {}

    def writers(self) -> Writers | None:
        """Return a view of other programs' transactions, or None if none can be open while this source reads."""
        return Writers()

    def change_mark(self) -> str | None:
        """Return a name for the snapshot, if `written_since` can use one."""
        return None

    def written_since(self, table: TableName, mark: str) -> str | None:
        """Return a condition that holds for every row written after that snapshot, if the database has one."""
        return None

    # What a person who browses the database is shown.

    def schema_names(self) -> list[str]:
        """List the schemas, without the database's own."""
        return []

    def default_schema(self) -> str:
        """Return the schema in which a name without one is found, if there is one."""
        return ""

    def tables_and_views(self, schema: str) -> list[TableName]:
        return [TableName(name, schema) for name in self.table_names(schema)]

    def columns(self, table: TableName) -> list[Column]:
        """Return the columns of a table or view, with the database's names for their types where it tells them."""
        outline = self.stream(f"SELECT * FROM {self.dialect.table(table)}").outline
        return [Column(field.name, str(field.type)) for field in outline]

    def functions(self) -> list[tuple[str, str]]:
        """Return the name and the signature of each overload of each function, if the database lists them."""
        return []
