"""The grammar of CSV rows, with their physical lines.

pyarrow's parser knows no line numbers and forgives a stray quote by swallowing the rows after it.
So it is given only text that `regular_end` has vouched for; `records` reads the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_ROW_CHARS = 64 << 20
LINE_END = re.compile(r"\r\n?|\n")
_INSIDE_QUOTES = r'[^"]*+(?:""[^"]*+)*+'
_QUOTED = re.compile(rf'[ \t]*"({_INSIDE_QUOTES})"[ \t]*')


class Record(NamedTuple):
    line: int
    fields: list[str]  # as written, with quotes and padding
    end: int
    stray_quote: int | None  # the line of a quote that opens a field and does not close it
    unfinished: bool  # more text may yet close that quote

    @property
    def blank(self) -> bool:
        return not "".join(self.fields).strip()

    @property
    def cells(self) -> list[str]:
        return [(_unquoted(field) if _is_quoted(field) else field).strip() for field in self.fields]


def _is_quoted(field: str) -> bool:
    return _QUOTED.fullmatch(field) is not None


def _unquoted(field: str) -> str:
    return field.strip(" \t")[1:-1].replace('""', '"')


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def regular_end(text: str, delimiter: str) -> int:
    """Where the leading run of whole rows with well-placed quotes ends, in text that ends a line."""
    if '"' not in text:
        return len(text)
    edge = rf"{re.escape(delimiter)}\r\n"
    quoted = rf'(?<![^{edge}])"{_INSIDE_QUOTES}"(?=[{edge}])'
    within_field = rf'(?<=[^{edge}])(?:(?<![ \t])|(?<=[^ \t{edge}] ))"[^{edge}]*+'
    rows = re.match(rf'(?:[^"]*[\r\n]|(?:[^"\r\n]*+(?:{quoted}|{within_field}))*+[^"\r\n]*+(?:\r\n?|\n))*+', text)
    return rows.end() if rows else 0


def records(text: str, delimiter: str, line: int = 1) -> Iterator[Record]:
    """The rows of text that ends a line."""
    edge = rf"{re.escape(delimiter)}\r\n"
    padding = "[{}]*+".format(" \t".replace(delimiter, ""))
    opening = re.compile(rf'{padding}"{_INSIDE_QUOTES}(?P<closing>"{padding})?')
    bare = re.compile(rf"[^{edge}]*+")
    start = 0
    while line_end := LINE_END.search(text, start):
        row = text[start : line_end.start()]
        stray_quote, unfinished = None, False
        if '"' not in row:
            fields = row.split(delimiter)
        else:
            fields, position = [], start
            while not fields or text[position - 1] == delimiter:
                field = opening.match(text, position)
                if field and not (field["closing"] and text[field.end()] in (delimiter, "\r", "\n")):
                    if stray_quote is None:
                        stray_quote, unfinished = line + count_lines(text[start:position]), not field["closing"]
                    field = None
                field = field or bare.match(text, position)
                assert field
                fields.append(field[0])
                position = field.end() + 1
            line_end = LINE_END.match(text, position - 1)
            assert line_end
        yield Record(line, fields, line_end.end(), stray_quote, unfinished)
        line += count_lines(text[start : line_end.end()])
        start = line_end.end()
