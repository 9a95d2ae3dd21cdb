"""Gather what the SQL editor must know of a platform: its functions, and how it spells names."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller

import sqlglot

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.browsing import look_into
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.platforms.base.platform import Platform
from eltmaestro_provider.sql.reserved_words import reserved_words

WORDS_SECONDS = 3.0
"""The editor can do without the database's own list, so it does not wait as long as the table browser does."""
_DETAIL_LENGTH = 80
_PUBLIC_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# Every platform has these. Some are grammar, and so are in no catalog.
_STANDARD = {
    **dict.fromkeys(("abs", "exp", "floor", "sign", "sqrt"), "(number)"),
    **dict.fromkeys(("avg", "count", "max", "min", "sum"), "(value)"),
    **dict.fromkeys(("coalesce", "greatest", "least"), "(value, ...)"),
    **dict.fromkeys(("dense_rank", "rank", "row_number"), "() over (...)"),
    **dict.fromkeys(("first_value", "lag", "last_value", "lead"), "(value) over (...)"),
    **dict.fromkeys(("lower", "ltrim", "rtrim", "trim", "upper"), "(text)"),
    "cast": "(value as type)",
    "nullif": "(value, other)",
    "power": "(number, exponent)",
    "replace": "(text, old, new)",
    "round": "(number, digits)",
    "substring": "(text, start, length)",
}


@dataclass(frozen=True)
class FunctionEntry:
    name: str
    detail: str


@dataclass(frozen=True)
class PlatformWords:
    functions: list[FunctionEntry]
    quotes: str
    folds: str | None
    reserved: list[str]


def words_of(platform: Platform, conn_id: str | None) -> PlatformWords:
    listed: list[tuple[str, str]] = []
    with suppress(EltError):
        listed = look_into(read_site(), conn_id, methodcaller("functions"), platform, WORDS_SECONDS)
    return PlatformWords(
        functions=_entries(listed or _known_to_sqlglot(platform)),
        quotes=platform.quote("x").replace("x", ""),
        folds={"AB": "upper", "ab": "lower"}.get(platform.fold("Ab")),
        reserved=sorted(reserved_words(platform)),
    )


def _known_to_sqlglot(platform: Platform) -> list[tuple[str, str]]:
    """Each dialect's parser also reads the functions of all other databases, so only those it declares are taken."""
    parser, base = sqlglot.Dialect.get_or_raise(platform.dialect).parser_class, sqlglot.Parser
    names = [name for name, builder in parser.FUNCTIONS.items() if base.FUNCTIONS.get(name) != builder]
    names += parser.FUNCTION_PARSERS.keys() - base.FUNCTION_PARSERS.keys()
    return [(name.lower(), "") for name in names]


def _entries(signatures: Iterable[tuple[str, str]]) -> list[FunctionEntry]:
    """Of a function's overloads, the one with the shortest signature is shown."""
    by_name: dict[str, str] = {}
    for name, signature in sorted(signatures, key=lambda pair: (not pair[1], len(pair[1]), pair[1])):
        if _PUBLIC_NAME.fullmatch(name) and name.lower() not in _STANDARD:
            by_name.setdefault(name, signature)
    return [
        FunctionEntry(name, textwrap.shorten(signature, _DETAIL_LENGTH, placeholder=" ..."))
        for name, signature in sorted((by_name | _STANDARD).items())
    ]
