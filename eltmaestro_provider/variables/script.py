"""Splitting a SQL script into statements, each exactly as it was written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from eltmaestro_provider.variables.sql_syntax import Kind, SqlSyntax


@dataclass(frozen=True)
class Statement:
    sql: str
    line: int
    """Lines of the script before the statement."""
    words: tuple[str, ...]
    """Its first words, in upper case."""


def split_script(script: str, syntax: SqlSyntax) -> list[Statement]:
    statements = []
    start = line = counted = parentheses = blocks = 0
    words: list[str] = []
    previous = ""
    for offset, token in _tokens(script, syntax):
        if token == ";" and (offset == len(script) or not (parentheses or blocks)):
            if words:
                line += script.count("\n", counted, start)
                counted = start
                statements.append(Statement(script[start:offset].rstrip(), line, tuple(words)))
            words = []
            continue
        if not words:
            start = offset
        if len(words) < 4:
            words.append(token)
        parentheses = max(0, parentheses + (token == "(") - (token == ")"))
        # A BEGIN ATOMIC body holds semicolons up to its END, and a CASE inside it has an END of its own.
        if (previous, token) == ("BEGIN", "ATOMIC") or (blocks and token == "CASE"):
            blocks += 1
        elif blocks and token == "END":
            blocks -= 1
        previous = token
    return statements


def _tokens(script: str, syntax: SqlSyntax) -> Iterator[tuple[int, str]]:
    """Words and single characters, less comments. A quoted text is its opening quote. A last `;` is added."""
    pattern = re.compile(rf"({syntax.openers})|\w[\w$]*|\S")
    position = 0
    last_quoted = None
    while found := pattern.search(script, position):
        position = found.end()
        if found[1]:
            span = syntax.span_at(script, found.start(), last_quoted)
            position = span.end
            if span.kind is Kind.QUOTED:
                last_quoted = span
            elif span.closed or span.kind is Kind.LINE_COMMENT:
                continue
        elif found[0] == "$" and (body := syntax.dollar_body_at(script, found.start())):
            position = body[1] + len(body[0])
        yield found.start(), found[0].upper()
    yield len(script), ";"
