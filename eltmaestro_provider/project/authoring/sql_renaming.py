"""Find where a step's SQL names its input steps, and what must stand there once they have other ids.

The SQL is parsed only to find those places, so every other character of it stays as it is.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from sqlglot import exp

from eltmaestro_provider.elements.xml_text import Span
from eltmaestro_provider.errors import EltError, collected
from eltmaestro_provider.job.variable_scopes import JINJA_TAG
from eltmaestro_provider.project.authoring.job_text import UNRESOLVED
from eltmaestro_provider.project.authoring.name_bindings import BoundName, NameBindings
from eltmaestro_provider.sql.analysis import parse_sql
from eltmaestro_provider.sql.dialect import Dialect
from eltmaestro_provider.sql.lexer import blank_out, follows_word, regions
from eltmaestro_provider.sql.reserved_words import reserved_words
from eltmaestro_provider.variables.in_text import join_pieces, value_pieces
from eltmaestro_provider.variables.scope import Expansion, Scope

_STAND_IN = "eltmaestro_value"
_JINJA_BRANCH = re.compile(r"\{%[-+]?\s*(?:else|elif)\b")
_STARTS_QUERY = re.compile(r"\s*(?:select|with)\b", re.IGNORECASE)
_LOOK_BACK = 40
_BEFORE_TABLE = re.compile(r"\b(?:from|join)\s+\Z", re.IGNORECASE)
# After these words, a name may be a column, or else a table or its whole row.
_BEFORE_ROW = re.compile(r"""\b(?:table\s+|in\s+|(?:to_jsonb?|row_to_json|jsonb?_agg)\s*\(\s*)["`]?\Z""", re.IGNORECASE)
_TABLE_IN_STRING = re.compile(
    r"\b(?:(?:from|join)\s+|(?:query_table|identifier|table)\s*\(\s*)'([\w-]+)'", re.IGNORECASE
)
_QUALIFIES = re.compile(r"""["`\]]?\s*\.""")


class InputEdit(NamedTuple):
    span: Span
    text: str
    step: str
    is_table: bool


class _Stretch(NamedTuple):
    """This part of the SQL that is parsed comes from the step's text or from a variable."""

    start: int
    origin: int
    variable: str = ""


@dataclass(frozen=True)
class SqlRename:
    """This renames the inputs of one step. `ids` maps the old id of each input to its new one, or else to itself."""

    ids: Mapping[str, str]
    dialect: Dialect
    scope: Scope
    has_jinja: bool

    @cached_property
    def _changed(self) -> dict[str, str]:
        return {old: new for old, new in self.ids.items() if old != new}

    @cached_property
    def _involved(self) -> set[str]:
        return {name.casefold() for pair in self._changed.items() for name in pair}

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        choices = "|".join(map(re.escape, sorted(self._involved, key=len, reverse=True)))
        return re.compile(rf"(?<![\w$.])(?:{choices})(?![\w$])", re.IGNORECASE)

    def edits(self, text: str, *, is_query: bool) -> list[InputEdit]:
        """Return the edits of a query or, unless it starts as one, of an expression over the inputs."""
        sql, stretches = self._expanded(self._without_jinja(text))
        found = list(regions(sql, self.dialect.syntax))
        sql = blank_out(sql, (region for region in found if region.is_comment)).rstrip().rstrip(";")
        for string in _TABLE_IN_STRING.finditer(sql):
            if string[1].casefold() in self._involved:
                raise self._unclear(string[1], "a string may name it as a table")
        code = blank_out(sql, (region for region in found if not (region.is_name or region.is_comment)))
        if not (mentions := list(self._mention.finditer(code))):
            return []
        if self.has_jinja and _JINJA_BRANCH.search(text):
            raise self._unclear(mentions[0][0], "Jinja chooses between parts of it")
        may_alias = is_query  # An expression's FROM clause is not its own.
        is_query = is_query or bool(_STARTS_QUERY.match(sql))
        lead = "" if is_query else "SELECT (\n"
        tree = self._parsed(lead + sql, is_query, self.ids)
        if tree is None:
            raise self._unclear(mentions[0][0], "it cannot be parsed")
        before = self._bound(tree, {old: old for old in self.ids})
        self._require_understood(tree, before, code, mentions, len(lead))
        edited = [(name, edit) for name in before if (edit := self._edit(name, sql, len(lead)))]
        edits = [edit for _, edit in edited]
        after = self._parsed(lead + _applied(sql, edits), is_query, self.ids.values())
        self._require_same(before, self._bound(after, {new: old for old, new in self.ids.items()}) if after else [])
        return [_in_text(edit, stretches) for edit in _keeping_column_names(edited, sql, may_alias)]

    def _without_jinja(self, text: str) -> str:
        def blank(tag: re.Match[str]) -> str:
            if not tag[0].startswith("{#") and (found := self._mention.search(tag[0])):
                raise self._unclear(found[0], "a Jinja tag holds that word")
            return ("_" if tag[1] else " ") * len(tag[0])

        return JINJA_TAG.sub(blank, text) if self.has_jinja else text

    def _expanded(self, text: str) -> tuple[str, list[_Stretch]]:
        """Put in the values that files define, since they are SQL too, and a stand-in for each other variable."""
        code = blank_out(text, (region for region in regions(text, self.dialect.syntax) if not region.is_name))
        expansion, stretches = Expansion(self.scope), [_Stretch(0, 0)]
        parts: list[str] = []
        copied = length = 0
        for dollar in (found.start() for found in re.finditer(r"(?<!\\)\$", code)):
            token = self.scope.token_at(text, dollar)
            if token is None or dollar < copied or (not token.known and follows_word(text, dollar)):
                continue
            value = _STAND_IN
            if token.known:
                with collected([]):
                    value = UNRESOLVED.sub(_STAND_IN, join_pieces(value_pieces(expansion, token.name, strict=False)))
            value += "\n" if "--" in value else ""
            parts += (text[copied:dollar], value)
            length += dollar - copied + len(value)
            stretches += (_Stretch(length - len(value), dollar, token.name), _Stretch(length, token.end))
            copied = token.end
        return "".join((*parts, text[copied:])), stretches

    def _parsed(self, sql: str, is_query: bool, inputs: Iterable[str]) -> exp.Expr | None:
        if not is_query:
            quote = self.dialect.quoting_any_name().quote
            sql += f"\n) AS {_STAND_IN} FROM {', '.join(quote(self.dialect.fold(name)) for name in inputs)}"
        tree = parse_sql(sql, self.dialect.dialect)
        return tree if isinstance(tree, exp.Query | exp.Pivot | exp.Values) else None

    def _bound(self, tree: exp.Expr, inputs: Mapping[str, str]) -> list[BoundName]:
        return NameBindings(tree, self.dialect, inputs, _STAND_IN).names(lambda name: name.casefold() in self._involved)

    def _require_understood(
        self, tree: exp.Expr, bound: Sequence[BoundName], code: str, mentions: Iterable[re.Match[str]], lead: int
    ) -> None:
        """Refuse a mention that looks like a table or a qualifier, if the parser has taken it for something else."""
        is_name = bytearray(len(code))
        for start, end in (_span(name, lead) for name in tree.find_all(exp.Identifier) if "end" in name.meta):
            if start >= 0 and end <= len(code):
                is_name[start:end] = b"\1" * (end - start)
        starts = {_span(each.name, lead)[0] + each.name.quoted for each in bound if "end" in each.name.meta}
        for found in (found for found in mentions if found.start() not in starts):
            before, qualifies = (
                code[max(0, found.start() - _LOOK_BACK) : found.start()],
                _QUALIFIES.match(code, found.end()),
            )
            if not all(is_name[found.start() : found.end()]):
                if qualifies or _BEFORE_TABLE.search(before):
                    raise self._unclear(found[0], "the word may be a keyword or need quotes there")
            elif (
                found[0].casefold() in map(str.casefold, self._changed) and not qualifies and _BEFORE_ROW.search(before)
            ):
                raise self._unclear(found[0], "the word may be a column there, or the step's rows")

    def _edit(self, bound: BoundName, sql: str, lead: int) -> InputEdit | None:
        old, name = bound.binding.step, bound.name
        if old is None or old not in self._changed or "end" not in name.meta:
            return None
        start, end = _span(name, lead)
        if start >= len(sql):  # It is in the FROM clause that an expression was given.
            return None
        new, dialect, is_table = self._changed[old], self.dialect, isinstance(name.parent, exp.Table)
        # Capitals and quotes that the writer chose are kept, so that renaming back restores them.
        is_capitalized = name.name == old.upper() != old and _are_same(dialect, new, new.upper())
        word = new.upper() if is_capitalized else new
        if name.quoted and (_needs_quotes(new, dialect) or not _needs_quotes(old, dialect)):
            exact = dialect.fold(new) if dialect.names_keep_case else word
            return InputEdit((start + 1, end - 1), exact, old, is_table)
        if _needs_quotes(new, dialect):
            return InputEdit(
                (start, end), dialect.quote(dialect.fold(new) if dialect.names_keep_case else word), old, is_table
            )
        word = new if name.quoted and dialect.names_keep_case else word
        # Without its quotes, the name must not run into the word before or after it.
        left, right = (" " if re.match(r"\w", sql[max(0, at) : at + 1]) else "" for at in (start - 1, end))
        return InputEdit((start, end), left + word + right, old, is_table)

    def _require_same(self, before: Sequence[BoundName], after: Sequence[BoundName]) -> None:
        if len(before) != len(after):
            raise EltError(f"the SQL could not be parsed with {', '.join(self._changed.values())}", "choose another id")
        for was, now in zip(before, after, strict=True):
            if was.binding != now.binding:
                cause = f"{now.name.name} would also be the name of a table, CTE, alias or struct column of this SQL"
                raise EltError(cause, "choose another id, or give that table its schema or another alias first")

    def _unclear(self, word: str, reason: str) -> EltError:
        cause = f"the SQL mentions {word}, and cannot be mended safely, since {reason}"
        return EltError(cause, "correct or simplify it first, or rename the step by hand in the XML")


def _keeping_column_names(
    edited: Sequence[tuple[BoundName, InputEdit]], sql: str, may_alias: bool
) -> Iterator[InputEdit]:
    """Some databases name a column such as `sum(orders.cents)` after its text, so that text must stay as it is.

    The step then keeps its old id as an alias, as in `FROM sales AS orders`, and none of its qualifiers changes.
    """
    aliased = {edit.step for name, edit in edited if name.names_column}
    for name, edit in edited:
        if name.names_column and (edit.is_table or not may_alias):
            cause = (
                f"a column that is computed from {edit.step} has no name, and the database may name it after its text"
            )
            raise EltError(cause, "give it a name with AS first")
        if edit.step not in aliased or name.has_alias:
            yield edit
        elif edit.is_table:
            start, end = _span(name.name, 0)
            table = sql[start : edit.span[0]] + edit.text + sql[edit.span[1] : end]
            yield edit._replace(span=(start, end), text=f"{table.rstrip()} AS {sql[start:end]}")


def _span(name: exp.Expr, lead: int) -> Span:
    return name.meta["start"] - lead, name.meta["end"] + 1 - lead


def _are_same(dialect: Dialect, one: str, other: str) -> bool:
    return dialect.comparable_name(dialect.fold(one)) == dialect.comparable_name(dialect.fold(other))


@lru_cache(maxsize=1024)
def _needs_quotes(name: str, dialect: Dialect) -> bool:
    """Not every platform lists its reserved words, so the parser is asked too."""
    if not name.isidentifier() or name.lower() in reserved_words(dialect):
        return True
    tree = parse_sql(f"SELECT {name}.a FROM {name} JOIN b ON {name}.a = 1", dialect.dialect)
    return tree is None or sum(each.name == name for each in tree.find_all(exp.Identifier)) != 3


def _applied(sql: str, edits: Iterable[InputEdit]) -> str:
    parts: list[str] = []
    copied = 0
    for (start, end), text, *_ in sorted(edits):
        parts += (sql[copied:start], text)
        copied = end
    return "".join((*parts, sql[copied:]))


def _in_text(edit: InputEdit, stretches: Sequence[_Stretch]) -> InputEdit:
    """Move an edit from the SQL that was parsed to the step's own text."""
    start, end = edit.span
    first, last = (bisect_right(stretches, at, key=lambda each: each.start) - 1 for at in (start, end - 1))
    for stretch in stretches[first : last + 1]:
        if stretch.variable:
            cause = f"the value of ${stretch.variable} names {edit.step}, and other steps or runs may share it"
            raise EltError(cause, "write that part in the SQL itself, or give the step an alias there")
    shift = stretches[first].origin - stretches[first].start
    return edit._replace(span=(start + shift, end + shift))
