"""What a platform must state about itself. Reading this imports no driver."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from zoneinfo import ZoneInfo

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.variables.sql_syntax import SqlSyntax, escaped

if TYPE_CHECKING:
    from eltmaestro_provider.platforms.session import Session

_PART = r'\s*(?:"((?:[^"]|"")+)"|([^."]*[^."\s]))\s*'
_TABLE_NAME = re.compile(rf"{_PART}(?:\.{_PART})?(?:\.{_PART})?")


@dataclass(frozen=True)
class TableName:
    """Each part is spelt as the catalog stores it."""

    name: str
    schema: str | None = None
    database: str | None = None

    def __str__(self) -> str:
        return ".".join(self.parts)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(part for part in (self.database, self.schema, self.name) if part)


@dataclass(frozen=True)
class SessionRequest:
    hook: Any
    """The official provider's hook for the connection."""
    zone: ZoneInfo
    cancellation: Cancellation
    lock_wait_seconds: float
    only_looks: bool = False


class Platform(ABC):
    code: ClassVar[str]
    dialect: ClassVar[str]
    """sqlglot's name for it."""
    connection_types: ClassVar[tuple[str, ...]]
    syntax: ClassVar[SqlSyntax]
    names_keep_case: ClassVar[bool]
    """Whether two names that differ only in letter case are different."""
    max_name_bytes: ClassVar[int | None]
    never_repeats_volatile_ctes: ClassVar[bool] = False
    """Whether a CTE that calls random() or the like is computed once, even if it is marked NOT MATERIALIZED."""

    @abstractmethod
    def fold(self, name: str) -> str:
        """An unquoted name, as the catalog stores it."""

    @abstractmethod
    def open(self, request: SessionRequest) -> Session: ...

    @abstractmethod
    def database_name(self, hook: Any) -> str:
        """The database that a connection names, found without connecting."""

    @abstractmethod
    def dataset_namespace(self, hook: Any) -> str:
        """What OpenLineage calls the server that a connection names."""

    @abstractmethod
    def sha256(self, text_sql: str) -> str:
        """SQL for the digest of a text's UTF-8 bytes, in lower-case hex."""

    def cast(self, value_sql: str, type_name: str) -> str:
        """SQL for a conversion that never shortens a text."""
        return f"CAST({value_sql} AS {type_name})"

    def embedded_connection(self, folder: Path) -> dict[str, str] | None:
        """The Airflow connection fields for a job that names no connection, if the platform needs no server."""
        return None

    def system_cfg_files(self) -> list[Traversable]:
        """The common file, and then the one that overrides it."""
        return [files(package) / "system.cfg" for package in (__name__.rpartition(".")[0], type(self).__module__)]

    def quote(self, name: str) -> str:
        if self.max_name_bytes and len(name.encode()) > self.max_name_bytes:
            raise EltError(f"{self.code} would cut the name {name!r} to {self.max_name_bytes} bytes", "shorten it")
        mark = self.syntax.name_quotes[0]
        return f"{mark}{escaped(name, mark, backslash_escapes=False)}{mark}"

    def literal(self, value: str) -> str:
        return "'" + escaped(value, "'", self.syntax.backslash_escapes) + "'"

    def table(self, table: TableName) -> str:
        return ".".join(map(self.quote, table.parts))

    def parse_table(self, text: str) -> TableName:
        if not (match := _TABLE_NAME.fullmatch(text)):
            raise EltError(f"{text!r} is not a table name", 'write table or schema.table, with "quotes" to keep case')
        groups = match.groups()
        parts = [
            quoted.replace('""', '"') if quoted else self.fold(bare)
            for quoted, bare in zip(groups[::2], groups[1::2], strict=True)
            if quoted or bare
        ]
        return TableName(*reversed(parts))
