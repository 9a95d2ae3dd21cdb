"""These routes list the connections, their tables and columns, and the words with which SQL is completed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, Field

from eltmaestro_provider.designer.folder import InFolder, JobFolder
from eltmaestro_provider.designer.words import PlatformWords, words_of
from eltmaestro_provider.elements.fields import Placement, fields_by_place
from eltmaestro_provider.elements.kinds import Holds
from eltmaestro_provider.elements.node import descendants, parse_xml
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.browsing import KnownConnection, embedded_platform, known_connections, look_into
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.files import JobFiles
from eltmaestro_provider.job.loader import load_setup
from eltmaestro_provider.job.reference import listed_steps
from eltmaestro_provider.job.site import Site
from eltmaestro_provider.job.variable_scopes import resolve_attribute, stand_in_resolver
from eltmaestro_provider.platforms.base.platform import Platform
from eltmaestro_provider.platforms.base.source import Source
from eltmaestro_provider.platforms.registry import platform_named
from eltmaestro_provider.project.discovery import job_files
from eltmaestro_provider.project.generating.markup import table_text, without_variables
from eltmaestro_provider.sql.dialect import Dialect
from eltmaestro_provider.variables.in_text import display_value
from eltmaestro_provider.variables.resolver import Resolver, Text
from eltmaestro_provider.variables.scope import Scope, Value

router = APIRouter(prefix="/catalog")

MAX_NAME_LENGTH = 1000
_CONNECTION_ID = re.compile(r"[\w.-]{1,250}")


class OnConnection(BaseModel):
    connection: str | None = Field(max_length=MAX_NAME_LENGTH)


class InSchema(OnConnection):
    schema_name: str = Field(alias="schema", max_length=MAX_NAME_LENGTH)


class OfTable(OnConnection):
    table: str = Field(max_length=MAX_NAME_LENGTH)


class OfPlatform(OnConnection):
    platform: str = Field(max_length=MAX_NAME_LENGTH)


@dataclass(frozen=True)
class TableEntry:
    name: str
    written: str


@dataclass(frozen=True)
class ColumnEntry:
    name: str
    type: str


@router.post("/connections")
def connections(folder: InFolder) -> list[KnownConnection]:
    return known_connections(read_site(), set(filter(_CONNECTION_ID.fullmatch, _named_connections(folder))))


def _named_connections(folder: JobFolder) -> Iterator[str]:
    attributes = {
        name
        for step in listed_steps()
        for name, spec in fields_by_place(step, Placement.ATTRIBUTE).items()
        if spec.kind.holds is Holds.CONNECTION
    }
    for path in job_files(folder.root):
        name = path.relative_to(folder.root).as_posix()
        with suppress(EltError):  # A job that cannot be read must not hide the others' connections.
            for node in descendants(parse_xml(folder.read(name), name)):
                yield from (node.attributes[each].strip() for each in attributes & node.attributes.keys())
                if node.tag == "platformID":
                    yield node.text.strip()


@router.post("/schemas")
def schemas(on: OnConnection) -> list[str]:
    site = read_site()

    def ask(source: Source) -> list[str]:
        default, bookkeeping = source.default_schema(), _bookkeeping_schema(site, source.dialect)
        # Some platforms keep the checkpoints in the default schema, where the user's tables are too.
        names = (name for name in source.schema_names() if name == default or name.casefold() != bookkeeping)
        return sorted(names, key=lambda name: (name != default, name.casefold(), name))

    return look_into(site, on.connection, ask)


def _bookkeeping_schema(site: Site, dialect: Dialect) -> str | None:
    if not isinstance(dialect, Platform):
        return None
    scope = Scope(site.system(dialect), site.environment, external=Value)
    return display_value(scope, "SYSTEM_BOOKKEEPING_SCHEMA").casefold()


@router.post("/tables")
def tables(on: InSchema) -> list[TableEntry]:
    site = read_site()

    def ask(source: Source) -> list[TableEntry]:
        scope = _any_job(site, source.dialect).scope
        found = sorted(source.tables_and_views(on.schema_name), key=lambda table: (table.name.casefold(), table.name))
        return [TableEntry(table.name, without_variables(table_text(source.dialect, table), scope)) for table in found]

    return look_into(site, on.connection, ask)


@router.post("/columns")
def columns(of: OfTable) -> list[ColumnEntry]:
    """The table is named as a job would write it."""
    site = read_site()

    def ask(source: Source) -> list[ColumnEntry]:
        name, waits_for_run = resolve_attribute(_any_job(site, source.dialect), Text(of.table))
        if waits_for_run:
            raise EltError(f"only a run can tell which table {of.table} is", "preview the step to see its columns")
        return [ColumnEntry(column.name, column.type) for column in source.columns(source.dialect.parse_table(name))]

    return look_into(site, of.connection, ask)


def _any_job(site: Site, dialect: Dialect) -> Resolver:
    """Return the variables that every job has. They decide which `$` in a table's name needs a backslash."""
    platform = dialect if isinstance(dialect, Platform) else embedded_platform(site)
    head = f"<job><jobName>ANY</jobName><jobType>{platform.code}</jobType></job>"
    return stand_in_resolver(
        load_setup(site.folder / "any.xml", site, JobFiles(site.folder, {"any.xml": head.encode()}))
    )


@router.post("/words")
def words(on: OfPlatform) -> PlatformWords:
    return words_of(platform_named(on.platform), on.connection)
