"""What a platform, a database that jobs run on and load, must state about itself. Reading this imports no driver."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, auto
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from eltmaestro_provider.platforms.columns import NUMBERS, Column, Family
from eltmaestro_provider.platforms.dialect import Dialect, SessionRequest, TableName

if TYPE_CHECKING:
    from eltmaestro_provider.platforms.replacement import Replacement
    from eltmaestro_provider.platforms.retyping import Retyper
    from eltmaestro_provider.platforms.session import Session
    from eltmaestro_provider.platforms.source import Scalar

Setting = Callable[..., str]
"""Takes the name of a value of system.cfg and then, by keyword, the tokens to fill."""
Changed = Callable[[str, Column, Column], str]
"""Takes SQL for a value, its column and another, and gives SQL that is true if the other would change the value."""


class Transactions(Enum):
    WITH_DDL = auto()
    """Tables can be made and altered inside one, and that rolls back."""
    DML_ONLY = auto()
    """A publish does all its DDL first, and then changes rows in one transaction."""
    NONE = auto()
    """A publish is one `Session.replace_rows` for each table."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    transactions: Transactions
    shares_bookkeeping: bool = False
    """Whether concurrent transactions can write one table of checkpoints. If not, each target has its own."""
    has_indexes: bool = False
    """Whether an index is what makes a few rows of a large table quick to find."""
    has_cte_hints: bool = False
    """Whether a CTE can be marked [NOT] MATERIALIZED."""
    never_repeats_volatile_ctes: bool = False
    """Whether a CTE that calls random() or the like is computed once, even if it is marked NOT MATERIALIZED."""
    correlates_anywhere: bool = False
    """Whether a subquery in a select list may name the outer query's columns."""
    nests_ctes: bool = True
    """Whether a subquery may start with WITH."""
    deletes_take_alias: bool = True
    has_savepoints: bool = False
    """Whether a transaction needs one to go on after an error."""
    retypes_empty_columns: bool = False
    """Whether a column that holds only NULLs can be given any type."""
    replaces_empty_columns: bool = False
    """Whether that takes dropping the column and adding it again."""


class Platform(Dialect):
    capabilities: ClassVar[Capabilities]
    types: ClassVar[Mapping[str, str]] = {}
    """Its names, where they differ, for text, varchar({}), integer, bigint, double precision, boolean, timestamp and
    timestamp with time zone. Each must take NULL, and the last two keep microseconds."""
    high_date: ClassVar[str] = "9999-12-31"
    """When the open versions of a history table end."""
    takes_any_table_name: ClassVar[bool] = True
    """If not, only ASCII letters, digits and _, even in quotes."""
    live_names: ClassVar[tuple[str, ...]] = ()
    """The variables that `live_value` gives."""

    @property
    def max_digits(self) -> int:
        """Of a decimal column."""
        return 38

    @property
    def holds_bytes(self) -> bool:
        return True

    @abstractmethod
    def open(self, request: SessionRequest) -> Session: ...

    @abstractmethod
    def sha256(self, text_sql: str) -> str:
        """SQL for the digest of a text's UTF-8 bytes, in lower-case hex."""

    def own(self, sql: str) -> str:
        """A statement or expression that we wrote, never a user, as the platform needs it.

        It comes in PostgreSQL's grammar, but with the platform's own quotes, literals and type names.
        """
        return sql

    def column(self, name: str, like: str) -> Column:
        """One that we add to a table. `like` is one of the types that `types` lists."""
        size = re.search(r"\d+", like)
        native = self.types.get(re.sub(r"\d+", "{}", like))
        return (
            Column(self.stored_name(name), native.format(size and size[0]), like)
            if native
            else Column(self.stored_name(name), like)
        )

    def decimal(self, name: str, digits: int, scale: int) -> Column:
        """For `typed_nulls` and `creation`. The catalog may spell its type in another way."""
        return Column(self.stored_name(name), f"DECIMAL({digits},{scale})")

    def stored_name(self, name: str) -> str:
        """A plain lower-case name from elsewhere is stored so that it needs no quotes here."""
        return self.fold(name) if name.isascii() and name.isidentifier() and name.islower() else name

    def cast(self, value_sql: str, type_name: str) -> str:
        """SQL for a conversion that never shortens a text, to a type that a user has named."""
        return f"CAST({value_sql} AS {type_name})"

    def converted(self, value_sql: str, source: Column, target: Column) -> str:
        """SQL for a conversion between two columns' types. It may round or cut, since loads check for that."""
        return f"CAST({value_sql} AS {target.type})"

    def stored_as(self, value_sql: str, source: Column, target: Column) -> str:
        """`converted`, by way of a third type where the direct cast is missing or would lose digits."""
        if source.type == target.type:
            return value_sql
        is_number = source.family in NUMBERS
        if (source.family, target.family) == (Family.FLOAT, Family.DECIMAL):
            # A direct cast keeps only 15 digits in PostgreSQL, and shows the binary fraction elsewhere.
            value_sql, source = self.as_text(value_sql, source), self.column("", "text")
        elif Family.JSON in (source.family, target.family) and any(
            each.family in NUMBERS or each.is_boolean for each in (source, target)
        ):
            value_sql, source = self.as_text(value_sql, source), self.column("", "text")
        elif (is_number and target.is_boolean) or (source.is_boolean and target.family in NUMBERS):
            value_sql, source = self.as_type(value_sql, source, "integer"), self.column("", "integer")
        return self.converted(value_sql, source, target)

    def would_change(self, value_sql: str, source: Column, target: Column, changed: Changed) -> str | None:
        """SQL that is true, or fails, for a value that a type of its own would change. None for the common types."""
        return None

    def true_on_error(self, condition: str) -> str:
        """Where an error would spoil the transaction for good: the condition, but true in place of an error."""
        return condition

    def matches(self, text_sql: str, pattern: str) -> str | None:
        """A condition that part of a text matches a POSIX regular expression. None if the platform has none."""
        return None

    def retyper(self, session: Session, table: TableName) -> Retyper:
        from eltmaestro_provider.platforms.retyping import Retyper

        return Retyper(session, table)

    def as_type(self, value_sql: str, source: Column, like: str) -> str:
        """Between a wall time and an instant, the job's zone applies."""
        return self.converted(value_sql, source, self.column("", like))

    def as_text(self, value_sql: str, column: Column) -> str:
        """It loses nothing, and is spelt as PostgreSQL would: 2026-01-02 03:04:05.6, 1.50, true."""
        return self.as_type(value_sql, column, "text")

    def in_utc(self, instant_sql: str) -> str:
        """SQL for the wall time in UTC."""
        return f"{instant_sql} AT TIME ZONE 'UTC'"

    def plus_microseconds(self, wall_sql: str, microseconds_sql: str) -> str:
        from sqlglot import exp

        time, count = exp.var(wall_sql), exp.var(f"({microseconds_sql})")
        return exp.DateAdd(this=time, expression=count, unit=exp.var("MICROSECOND")).sql(self.dialect)

    def value_sql(self, value: Scalar) -> str:
        """A number, a date, a wall time, or an instant."""
        return value_sql(value)

    def bound(self, column_sql: str, value: Scalar) -> str:
        """`value_sql`, for a comparison with this column."""
        return self.value_sql(value)

    def stored_length(self, text_sql: str, column: Column) -> str:
        """SQL for a text's length, in the unit of the column's limit."""
        return f"length({text_sql})"

    def exact(self, value_sql: str, column: Column) -> str:
        """SQL that is equal only for identical values, where `=` overlooks letter case or trailing spaces."""
        return value_sql

    def with_room(self, column: Column) -> Column:
        """As a load adds it to a target, where a query's type would fit only today's values."""
        return column

    def flag(self, condition: str) -> str:
        """SQL for a boolean value that is false where the condition, which a user may have written, is NULL."""
        return f"coalesce((\n{condition}\n), false)"

    def typed_nulls(self, columns: Sequence[Column]) -> str:
        """A query for one row."""
        return "SELECT " + ", ".join(f"CAST(NULL AS {column.type}) AS {self.quote(column.name)}" for column in columns)

    def no_rows(self, columns: Sequence[Column]) -> str:
        return f"{self.typed_nulls(columns)} LIMIT 0"

    def creation(self, setting: Setting, table: TableName, columns: Sequence[Column], keys: Sequence[str] = ()) -> str:
        """The statement that makes an empty table. Its keys may be NULL, and are only a hint for its layout."""
        return setting("QUERY_CTAS", TARGET=self.table(table), SELECT_QUERY=self.no_rows(columns))

    def shown_staging(self, stage: str, query: str) -> str:
        """For `render`: how `Session.stage_query` would keep a query's rows."""
        return f"CREATE TEMPORARY TABLE {stage} AS\n{query}"

    def shown_load(self, setting: Setting, stage: TableName) -> str:
        """For `render`: how a stream of rows would reach a stage."""
        return setting("LOAD_COMMAND", TARGET=self.table(stage), COLUMNS="*", SOURCE="rows", LOAD_FORMAT="csv")

    def shown_replacement(self, setting: Setting, replacement: Replacement) -> list[str]:
        """For `render`, on a platform without transactions: what `Session.replace_rows` would execute."""
        raise NotImplementedError

    def live_value(self, name: str, hook: Any, ask: Callable[[str], str]) -> str:
        """Called only if the variable is used. `ask` connects, and gives the one value of a query."""
        raise NotImplementedError

    def embedded_connection(self, folder: Path) -> dict[str, Any] | None:
        """The Airflow connection fields for a job that names no connection, if the platform needs no server."""
        return None

    def system_cfg_files(self) -> list[Traversable]:
        """The common file, and then the one that overrides it."""
        return [files(package) / "system.cfg" for package in (__name__.rpartition(".")[0], type(self).__module__)]


def value_sql(value: Scalar) -> str:
    """In standard SQL."""
    if isinstance(value, datetime):
        return f"TIMESTAMP {'WITH TIME ZONE ' if value.tzinfo else ''}'{value.isoformat(' ')}'"
    return f"DATE '{value}'" if isinstance(value, date) else f"{Decimal(value):f}"
