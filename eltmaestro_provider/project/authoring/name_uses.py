"""Tell whether a job's use of a variable such as `$JOB_NAME` could change what it does once a rename changes the value.

A use is harmless if it only prints the name, or stamps it on rows that the job never tells apart by it. Any other use
may choose a table, a file or rows, and so may one that cannot be understood.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from sqlglot import exp

from eltmaestro_provider.elements.node import Node
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.files import files_in_script
from eltmaestro_provider.job.variable_scopes import JINJA_TAG
from eltmaestro_provider.project.authoring.file_access import normalize
from eltmaestro_provider.project.authoring.job_text import UNRESOLVED, JobText, values_in
from eltmaestro_provider.project.authoring.written_jobs import known_variables
from eltmaestro_provider.sql.analysis import parse_sql
from eltmaestro_provider.sql.lexer import blank_out, regions
from eltmaestro_provider.sql.script import split_script
from eltmaestro_provider.variables.in_text import join_pieces, pieces
from eltmaestro_provider.variables.scope import Expansion, Value

_NEW_VALUE = "918273645546372819"
"""This stands for each value that changes. It is a number, since SQL may use `$JOB_ID` without quotes."""
_IN_JINJA = re.compile(r"""\belt(?:\.get\(|\.|\[)\s*["']?\$?(\w+)""")
_WORD = re.compile(r"(?<![\w$])\w+")
_ONLY_SHOWN = ("label", "description", "group")
_NAME_STEPS = ("id", "formerly", "from", "after", "onFailure")
_COMPARES_ROWS = re.compile(
    r"\b(?:except|minus|intersect|natural|union\b(?!\s+all\b))\b|\bdistinct\s+(?:\w+\.)?\*", re.IGNORECASE
)
_KEEPS_VALUE = (exp.Alias, exp.Cast, exp.Concat, exp.DPipe, exp.Lower, exp.Paren, exp.Upper)

_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
# A token is a comment, a word with its quotes, or an operator.
_SHELL_TOKEN = re.compile(
    r"""#.*|(?:\\[\s\S]|'[^']*'|"(?:\\[\s\S]|[^"\\])*+"|[^\s;&|<>()'"\\])++|<<|&?>>?&?|&&|\|\||\S|\n"""
)
_COMMAND_ENDS = (";", "\n", "&&", "||", "&")
_BEFORE_COMMAND = ("then", "else", "do")
_BLOCK_ENDS = ("done", "fi", "esac")
_PRINTERS = ("echo", "printf", "logger")
_LOG = re.compile(r"""[12]|/dev/(?:null|stdout|stderr)|.*\.log["']?""")


@dataclass(frozen=True)
class _JobValue:
    """This is an attribute or the text of an element, or else the text of a script that the element names."""

    node: Node
    attribute: str | None
    text: str

    def is_text_of(self, *tags: str) -> bool:
        return self.attribute is None and self.node.tag in tags


@dataclass(frozen=True)
class _Stamp:
    """A name is written to this column of this table. Either is empty if the SQL does not say it."""

    column: str
    table: str = ""


class NameUses:
    def __init__(self, job: JobText, changing: Collection[str]) -> None:
        self._job, self._changing = job, set(changing)
        self._scope = job.scope.under(dict.fromkeys(changing, Value(_NEW_VALUE)))

    def require_harmless(self, element: Node, present: str) -> None:
        """Refuse if the step or the job's variable may depend on the name, whose value is now `present`."""
        for value in self._values(element):
            in_jinja = (f"${{{name}}}" for name in _IN_JINJA.findall(value.text))
            used = self._changing & known_variables(self._scope, " ".join((value.text, *in_jinja)))
            if used and not self._is_harmless(element, value):
                name = min(used)
                cause = f"this uses ${name} where it may choose a table, a file or rows, and the rename would change it"
                written = "its present number" if name.endswith("_ID") else present
                unless = ", unless other jobs call this one too" if name.startswith("BATCH_") else ""
                raise EltError(cause, f"write {written} in its place first{unless}", value.node.where)

    def implicit_variables(self) -> list[Node]:
        """Return the job's variables that no step need mention: settings, and any that other code may read."""
        job = self._job
        if any(step.tag in ("jobStep", "easySql") for step in job.steps):
            return job.variables
        settings = job.files.site.system(job.platform)
        names = ((node, node.attributes.get("name", "").strip().removeprefix("$")) for node in job.variables)
        return [node for node, name in names if name in settings or name.startswith("SYSTEM_")]

    def _values(self, element: Node) -> Iterator[_JobValue]:
        job, seen = self._job, set()
        for node, attribute, text in values_in([element]):
            if attribute not in _ONLY_SHOWN:
                yield _JobValue(node, attribute, text)
            scripts = [job.beside(text)] if attribute == "file" else []
            scripts += () if attribute else self._included(text, job.path, node)
            while scripts:
                if (script := scripts.pop()) not in seen:
                    seen.add(script)
                    yield _JobValue(node, None, job.files.text(script))
                    scripts += self._included(job.files.text(script), script, node)

    def _included(self, text: str, file: Path, node: Node) -> Iterator[Path]:
        for each in files_in_script(text, node.where, (self._job.path.parent, file.parent)):
            yield from (normalize(start / each.written) for start in each.starts)

    def _resolved(self, value: _JobValue) -> str | None:
        try:
            return join_pieces(pieces(Expansion(self._scope), value.text, strict=False))
        except EltError:
            return None

    def _is_harmless(self, element: Node, value: _JobValue) -> bool:
        text = self._resolved(value)
        if text is None or (self._job.has_jinja(element) and JINJA_TAG.search(text)):
            return False
        if value.is_text_of("shell", "ssh"):
            return _NEW_VALUE not in _without_messages(text)
        if (statements := self._statements(value, text)) is None:
            return False
        for sql in (sql for sql in statements if _NEW_VALUE in sql):
            literals = tree.find_all(exp.Literal) if (tree := self._parsed(sql)) else ()
            stamps = [_stamp(each, value.node) for each in literals for _ in range(each.name.count(_NEW_VALUE))]
            if len(stamps) != sql.count(_NEW_VALUE) or not all(stamp and self._is_unread(stamp) for stamp in stamps):
                return False
        return True

    def _statements(self, value: _JobValue, text: str) -> list[str] | None:
        """Return the statements without their comments, or None if the value is not SQL that could stamp rows."""
        if not value.is_text_of("query", "sql", "column"):
            return None
        syntax = self._job.platform.syntax
        text = blank_out(text, (region for region in regions(text, syntax) if region.is_comment))
        return [f"SELECT {text}"] if value.node.tag == "column" else [each.sql for each in split_script(text, syntax)]

    def _parsed(self, sql: str) -> exp.Expr | None:
        return parse_sql(UNRESOLVED.sub("eltmaestro_value", sql), self._job.platform.dialect)

    def _is_unread(self, stamp: _Stamp) -> bool:
        if stamp.table and stamp.table.casefold() not in self._words_read:
            return True
        words = set(_WORD.findall(stamp.column.casefold()))
        return bool(words) and not words <= self._words_read and not self._compares_whole_rows

    @cached_property
    def _all_values(self) -> list[tuple[_JobValue, str]]:
        values = (value for step in self._job.steps for value in self._values(step))
        return [(value, self._resolved(value) or value.text) for value in values]

    @cached_property
    def _words_read(self) -> set[str]:
        """These are the job's words that may name a table or a column, other than to write to it."""
        texts: list[str] = []
        for value, text in self._all_values:
            if value.is_text_of("shell", "ssh"):
                texts.append(_without_messages(text))
            elif (statements := self._statements(value, text)) is not None:
                for sql in statements:
                    tree = self._parsed(sql)
                    names = tree.find_all(exp.Identifier) if tree else ()
                    texts += [name.name for name in names if not _is_only_written(name)] if tree else [sql]
            elif value.attribute not in _NAME_STEPS and (value.node.tag, value.attribute) != ("column", "name"):
                texts.append(text)
        return set(_WORD.findall(" ".join(texts).casefold()))

    @cached_property
    def _compares_whole_rows(self) -> bool:
        """A row with the new name would then differ from the same row with the old one."""
        for step in self._job.steps:
            given = {name for name, text in step.attributes.items() if text.strip().lower() not in ("", "false")}
            by_tag = {"minus": True, "union": "distinct" in given, "dedupe": "keys" not in given}
            if by_tag.get(step.tag) or (step.tag in ("scd2", "scd4") and "track" not in given):
                return True
        return any(_COMPARES_ROWS.search(text) for value, text in self._all_values if value.attribute is None)


def _stamp(literal: exp.Expr, holder: Node) -> _Stamp | None:
    """Return where the literal is written to, or None if it is anything but the value of a column."""
    item = literal
    while isinstance(item.parent, _KEEPS_VALUE):
        item = item.parent
    row, statement = item.parent, item.root()
    if row is None or item.arg_key not in ("expressions", "expression"):
        return None
    if holder.tag != "sql":
        column = holder.attributes.get("name", "") if holder.tag == "column" else item.alias
        return _Stamp(column) if row is statement and isinstance(row, exp.Select) else None
    if statement.args.get("returning"):
        return None
    if isinstance(statement, exp.Update) and isinstance(row, exp.EQ) and row.parent is statement:
        return _Stamp(row.this.name)
    source = row.parent if isinstance(row, exp.Tuple) else row
    if not (_only_adds(statement) and isinstance(source, exp.Select | exp.Values) and source is statement.expression):
        return None
    if not isinstance(target := statement.this, exp.Schema):
        return _Stamp(item.alias if isinstance(statement, exp.Create) else "", target.name)
    is_in_step = len(target.expressions) == len(row.expressions) and not any(each.is_star for each in row.expressions)
    return _Stamp(target.expressions[item.index or 0].name if is_in_step else "", target.this.name)


def _only_adds(statement: exp.Expr) -> bool:
    """An upsert finds its rows by a key, and a partition is replaced by its value. Either may be the stamp."""
    if isinstance(statement, exp.Create):
        return statement.kind == "TABLE"
    replacing = ("conflict", "alternative", "ignore", "overwrite", "where")
    return isinstance(statement, exp.Insert) and not any(map(statement.args.get, replacing))


def _is_only_written(name: exp.Expr) -> bool:
    parent, statement = name.parent, name.root()
    if isinstance(parent, exp.Alias):
        return name.arg_key == "alias"
    if isinstance(statement, exp.Update):
        assignment = parent.parent if parent and parent.arg_key == "this" else None
        return isinstance(assignment, exp.EQ) and assignment.parent is statement
    if isinstance(parent, exp.ColumnDef):
        return not parent.find(exp.PrimaryKeyColumnConstraint, exp.UniqueColumnConstraint)
    target = statement.this
    return _only_adds(statement) and (parent is target or (isinstance(target, exp.Schema) and parent is target.this))


def _without_messages(script: str) -> str:
    """Remove the comments of a shell script, and each `echo` that goes to the task's log or to a `.log` file.

    The script is returned whole if the output of such a command might be taken up by another.
    """
    kept = _SUBSTITUTION.findall(script)
    tokens = [each for each in _SHELL_TOKEN.findall(_SUBSTITUTION.sub("x", script)) if not each.startswith("#")]
    if any(each in ("(", "{", "<<", "exec", "'", '"') or "$(" in each for each in tokens):
        return script
    command: list[str] = []
    for token in (*tokens, "\n"):
        if token not in _COMMAND_ENDS:
            command += [token] if command or token not in _BEFORE_COMMAND else []
            continue
        if len(command) > 1 and command[0] in _BLOCK_ENDS:
            return script
        kept += _not_printed(command)
        command = []
    return " ".join(kept)


def _not_printed(command: list[str]) -> list[str]:
    """Return the words of a simple command or, if it only logs a message, the names of its logs."""
    targets = [word for before, word in pairwise(command) if before.strip("&") in (">", ">>")]
    is_message = command and command[0] in _PRINTERS and not {"|", "-v"} & set(command)
    return targets if is_message and all(map(_LOG.fullmatch, targets)) else command
