"""Fusing the steps that feed a target into one query."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from eltmaestro_provider.errors import located
from eltmaestro_provider.loading.publish import Rows
from eltmaestro_provider.platforms.platform import TableName
from eltmaestro_provider.platforms.session import Session
from eltmaestro_provider.steps.base.context import StepContext


class NoRows(Exception):
    """A source has nothing to give, and says that the load should be skipped."""


@dataclass
class Fusion:
    """Without a session, nothing is staged and the query is only for show."""

    context: StepContext
    session: Session | None = None
    text_columns: frozenset[str] = frozenset()
    """Casefolded names of the columns that the target keeps as text, when a source feeds it directly."""
    preparations: list[str] = field(default_factory=list)
    """What runs before the query, for show."""
    _queries: dict[str, str] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _staged: dict[str, TableName] = field(default_factory=dict)
    _tables: dict[str, TableName] = field(default_factory=dict)

    def name_of(self, step_id: str) -> str:
        """The name by which later steps read this one's rows."""
        if step_id not in self._queries:
            source = self.context.sources[step_id]
            outer, self.context = self.context, self.context.for_step(source)
            with located(source.where):
                self._queries[step_id] = source.resolved(self.context).select(self)
            self.context = outer
            # Prefixed, so that a step named like a table hides that table only from the steps that take it.
            self._names[step_id] = self.context.platform.quote(f"step_{len(self._queries)}_{step_id[:40]}")
        return self._names[step_id]

    def from_table(self, step_id: str, table: TableName) -> str:
        self._tables[step_id] = table
        return f"SELECT * FROM {self.context.platform.table(table)}"

    def from_stage(self, step_id: str, description: str, stage: Callable[[Session], TableName]) -> str:
        """Rows that come from outside the platform, by its bulk path."""
        platform = self.context.platform
        table = self._staged[step_id] = stage(self.session) if self.session else TableName(f"stage_{step_id[:40]}")
        statement = self.load_command(TARGET=platform.table(table), COLUMNS="*", SOURCE="arrow_stream")
        self.preparations.append(f"-- {description}\n{statement}")
        return f"SELECT * FROM {platform.table(table)}"

    def load_command(self, **tokens: str) -> str:
        return self.context.setting("LOAD_COMMAND", **tokens)

    def rows_of(self, step_id: str) -> Rows:
        last = self.name_of(step_id)
        query = self._queries[step_id]
        if len(self._queries) > 1:
            parts = ",\n".join(f"{self.name_of(name)} AS (\n{sql}\n)" for name, sql in self._queries.items())
            query = f"WITH {parts}\nSELECT * FROM {last}"
        table = self._tables.get(step_id)
        key: Sequence[str] = self.session.primary_key(table) if self.session and table else ()
        return Rows(query, self._staged.get(step_id), key)

    @property
    def reads_platform(self) -> bool:
        return len(self._staged) < len(self._queries)
