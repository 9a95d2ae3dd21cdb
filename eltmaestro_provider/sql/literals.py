"""Hide the values in a statement that may have come from a table's rows.

A statement that we build can hold such values, as a chunk's bounds or a pivot's labels do. Nothing marks them, so a
literal is shown only if it is known to come from somewhere else, such as the job's own text.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Iterator

from eltmaestro_provider.secrets.finding import replace_spans
from eltmaestro_provider.secrets.masking import MASK
from eltmaestro_provider.sql.lexer import SqlSyntax, blank_out, regions

_WORD = re.compile(r"\w(?:[\w.:-]*\w)?")
_NUMBER = r"(?<![\w$])[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+(?![\w$])"
_TYPE_OR_NUMBER = re.compile(
    rf"(?i:char|varying|binary|text|string|dec(?:imal)?|numeric|number|time|stamp|_?[nl]?tz)[0-9]*+\([0-9, ]++\)"
    rf"|(?P<number>{_NUMBER})"
)


class KnownValues:
    """These are the words and numbers of texts that hold nothing from a table's rows."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._known = set(string.digits)  # Our own statements use small numbers as flags.
        for text in texts:
            self._known.update(_WORD.findall(text), re.findall(_NUMBER, text))

    def hide_others(self, sql: str, syntax: SqlSyntax) -> str:
        """Mask each number that is not known, and each string that has a word which is not. A type keeps its size."""
        return replace_spans(sql, sorted(self._unknown(sql, syntax)))

    def _unknown(self, sql: str, syntax: SqlSyntax) -> Iterator[tuple[int, int, str]]:
        found = list(regions(sql, syntax))
        for region in found:
            is_string = not (region.is_comment or region.is_name)
            if is_string and not self._known.issuperset(_WORD.findall(sql, region.start, region.end)):
                yield region.start, region.end, f"'{MASK}'"
        for match in _TYPE_OR_NUMBER.finditer(blank_out(sql, found)):
            if match["number"] and match["number"] not in self._known:
                yield *match.span(), MASK
