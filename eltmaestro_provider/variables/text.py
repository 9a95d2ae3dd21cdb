"""Variables in text that has no quoting of its own: a path, a name, or the inside of a string literal."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from eltmaestro_provider.errors import Location, nearest
from eltmaestro_provider.variables.scope import Expansion, Scope, Token, at_offset

_DOLLAR = re.compile(r"\\?\$")
_DOLLAR_OR_BACKSLASH_PAIR = re.compile(r"\\\\|\\?\$")
_JSON_PATH = re.compile(r"\s*(?:(?:strict|lax)\s+)?\$[.\[ ]")


class Origin(Enum):
    SOURCE = auto()
    WRITTEN = auto()
    DATA = auto()
    UNKNOWN = auto()
    """A name that a value uses and no scope defines; only a shell command may hold one."""


class Piece(NamedTuple):
    text: str
    origin: Origin


def is_mistake(scope: Scope, token: Token, text: str, dollar: int) -> bool:
    """Whether an unknown name was meant as a variable, rather than being the text's own use of `$`."""
    if token.braced:
        return scope.looks_like_variable(token.name)
    before = text[dollar - 1 : dollar] if dollar else ""
    if text.startswith("$", token.end) and not _is_known_at(scope, text, token.end):
        return False  # A dollar quote's tag.
    if before.isalnum():
        return False  # Part of a name, as in V$SESSION.
    if before == "_":
        # So is V_$SESSION, but t_$JOB_NAEM is a slip.
        return token.name.casefold().startswith("var_") or nearest(token.name, scope, 0.8) is not None
    return scope.looks_like_variable(token.name)


def is_escapable(scope: Scope, token: Token | None) -> bool:
    """Whether a backslash before this `$` is ours to remove. In a regular expression's `\\$` it is not."""
    return token is not None and (token.known or scope.looks_like_variable(token.name))


def _is_known_at(scope: Scope, text: str, dollar: int) -> bool:
    token = scope.token_at(text, dollar)
    return token is not None and token.known


def pieces(
    expansion: Expansion,
    text: str,
    where: Location | None = None,
    *,
    strict: bool = True,
    backslash_escapes: bool = False,
    keep_unknown: bool = False,
) -> Iterator[Piece]:
    """The text with its variables expanded, each piece marked with where it came from."""
    scope = expansion.scope
    pattern = _DOLLAR_OR_BACKSLASH_PAIR if backslash_escapes else _DOLLAR
    keep_unknown = keep_unknown or bool(_JSON_PATH.match(text))
    copied = position = 0
    while found := pattern.search(text, position):
        position = found.end()
        if not found[0].endswith("$"):
            continue
        dollar = position - 1
        token = scope.token_at(text, dollar)
        if found[0] == "\\$":
            if is_escapable(scope, token):
                yield Piece(text[copied : found.start()], Origin.SOURCE)
                copied = dollar
        elif token is None:
            if text.startswith("$", position) and not text.startswith("${", position):
                position += 1
        elif token.known:
            yield Piece(text[copied:dollar], Origin.SOURCE)
            with at_offset(text, dollar, where):
                yield from value_pieces(expansion, token.name, strict=strict)
            copied = position = token.end
        elif not strict:
            yield Piece(text[copied:dollar], Origin.SOURCE)
            yield Piece(token.name, Origin.UNKNOWN)
            copied = position = token.end
        elif not keep_unknown and is_mistake(scope, token, text, dollar):
            with at_offset(text, dollar, where):
                raise scope.unknown(token.name)
    yield Piece(text[copied:], Origin.SOURCE)


def value_pieces(expansion: Expansion, name: str, *, strict: bool = True) -> Iterator[Piece]:
    with expansion.value_of(name) as value:
        if not value.written:
            yield Piece(value.text, Origin.DATA)
            return
        for piece in pieces(expansion, value.text, value.where, strict=strict):
            yield Piece(piece.text, Origin.WRITTEN) if piece.origin is Origin.SOURCE else piece


def resolve_text(
    expansion: Expansion, text: str, where: Location | None = None, escape_data: Callable[[str], str] = str
) -> str:
    return "".join(
        escape_data(piece.text) if piece.origin is Origin.DATA else piece.text
        for piece in pieces(expansion, text, where)
    )


def joined(found: Iterable[Piece]) -> str:
    return "".join(f"${piece.text}" if piece.origin is Origin.UNKNOWN else piece.text for piece in found)


def shown_value(scope: Scope, name: str) -> str:
    """A variable's value for display. Template tokens such as $TARGET stay as they are."""
    return joined(value_pieces(Expansion(scope), name, strict=False))
