"""The text of `system.cfg` and `.env_integrator`, as variables."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from eltmaestro_provider.errors import EltError, Location
from eltmaestro_provider.variables.scope import NAME, Value
from eltmaestro_provider.variables.secrets import is_secret_name

_SETTING = re.compile(rf"\$?({NAME.pattern})\s*=\s*(.*)")
_EXPORT = re.compile(rf"export\s+({NAME.pattern})\s*=\s*(.*)")
_REFERENCE = re.compile(rf"(?<!\\)\$(?:({NAME.pattern})|\{{({NAME.pattern})\}})")


def _lines(text: str, file: str) -> Iterator[tuple[Location, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", ";", "--", "//")):
            yield Location(file, number), line


def parse_system_cfg(text: str, file: str) -> dict[str, Value]:
    values = {}
    for where, line in _lines(text, file):
        if not (setting := _SETTING.fullmatch(line)):
            raise EltError("the line is not a setting", "write $NAME=value, or start a comment with #", where)
        values[setting[1]] = Value(setting[2], written=True, secret=is_secret_name(setting[1]), where=where)
    return values


def parse_env_file(text: str, file: str, environment: Mapping[str, str]) -> dict[str, Value]:
    """The `export` lines of a shell file. Its other lines are the shell's business."""
    values: dict[str, Value] = {}
    for where, line in _lines(text, file):
        if not (export := _EXPORT.fullmatch(line)):
            continue
        name, written = export.groups()
        try:
            word = _first_word(written)
        except ValueError:
            raise EltError(f"the value of {name} leaves a quote open", "close it on the same line", where) from None
        literal = written.startswith("'")
        if not literal:
            # As in PATH=$PATH:/opt/bin, a name means what it held before this line.
            earlier = {**environment, **{key: value.text for key, value in values.items() if value.written}}
            word = _with_earlier_values(word, earlier)
        secret = is_secret_name(name)
        values[name] = Value(word, written=not (literal and "$" in word), secret=secret, where=where)
    return values


def _first_word(text: str) -> str:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.whitespace += ";"
    lexer.commenters = ""
    return "" if text.startswith("#") else lexer.get_token() or ""


def _with_earlier_values(text: str, earlier: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda match: earlier.get(match[1] or match[2], match[0]), text)
