"""Stages are the tables that hold rows until they are published."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Sequence

from eltmaestro_provider.platforms.base.catalog import Catalog
from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.platforms.base.task_services import Setting
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName


class Stages:
    """These are the stages of one connection. Most platforms only state a `Staging`, and need no subclass."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.connection, self.platform = catalog, catalog.connection, catalog.platform
        self.scratch: list[TableName] = []
        """The stages that are ordinary tables, which would outlast the connection."""
        self._temporaries: list[TableName] = []
        self._numbers = itertools.count(1)
        self._has_schema = self._has_swept = False

    # What a platform may override.

    def create_from(self, query: str) -> TableName:
        """Keep a query's rows in a new stage."""
        if self.platform.staging.is_temporary:
            stage = self._new_temporary()
            name = self.platform.quote(stage.name)
        else:
            stage = self.new_scratch()
            name = self.platform.table(stage)
        statement = self.platform.staging.create
        try:
            self.connection.execute(statement.format(stage=name, query=query))
        except DatabaseError as error:
            if error.line:  # Callers count the lines of their query, and not of the statement around it.
                error.line = max(error.line - statement.partition("{query}")[0].count("\n"), 0)
            raise
        return stage

    def create_empty(self, columns: Sequence[Column]) -> TableName:
        return self.create_from(self.platform.no_rows(columns))

    def create_shared(self, columns: Sequence[Column], setting: Setting) -> TableName:
        """Create an empty stage that a site's own loader can fill from another connection."""
        stage = self.new_scratch()
        self.connection.execute(self.platform.creation(setting, stage, columns))
        return stage

    def evaluate(self, query: str) -> None:
        """Compute every value of a query, to see whether one fails."""
        if statement := self.platform.staging.evaluate:
            self.connection.execute(statement.format(query=query))
        else:
            self.create_from(query)

    def drop(self, stage: TableName) -> None:
        self.connection.execute(self.platform.staging.drop.format(stage=self.platform.table(stage)))

    # What is the same on every platform.

    def analyze(self, stage: TableName) -> None:
        """Tell the planner about a filled stage, if it needs telling."""
        if statement := self.platform.staging.analyze:
            self.connection.execute(statement.format(stage=self.platform.table(stage)))

    def _new_temporary(self) -> TableName:
        # Should a pooler hand this session to another task, that one must not find a stage under a name of its own.
        name = f"eltmaestro_stage_{next(self._numbers)}_{uuid.uuid4().hex[:8]}"
        self._temporaries.append(TableName(self.platform.fold(name), *self.platform.staging.temporary_place))
        return self._temporaries[-1]

    def new_scratch(self) -> TableName:
        """Return a name for an ordinary table, which other connections see, and which is dropped when the task ends."""
        fold, task = self.platform.fold, self.connection.task
        name = f"{task.prefix}{task.try_id}_{uuid.uuid4().hex[:8]}"
        table = TableName(fold(name), fold(task.setting("SYSTEM_BOOKKEEPING_SCHEMA")))
        if not self._has_schema:
            with self.connection.recorder.bookkeeping(), self.connection.altering():
                self.catalog.create_schema(table)
            self._has_schema = True
        self.sweep()
        self.scratch.append(table)
        return table

    def sweep(self) -> None:
        """Drop the stages of the step's earlier tries. A try that was only paused then has nothing left to publish."""
        if self._has_swept:
            return
        fold, task = self.platform.fold, self.connection.task
        schema, own = fold(task.setting("SYSTEM_BOOKKEEPING_SCHEMA")), fold(task.prefix + task.try_id)
        names = self.catalog.table_names(schema)
        if others := [name for name in names if name.startswith(fold(task.prefix)) and not name.startswith(own)]:
            task.confirm_live()  # This comes after the listing, so that none of the names can be a later try's.
        with self.connection.recorder.bookkeeping():
            for name in others:
                self.drop(TableName(name, schema))
        self._has_swept = True

    def drop_all(self) -> None:
        with self.connection.recorder.bookkeeping():
            for stages in (self._temporaries, self.scratch):
                while stages:
                    self.drop(stages.pop())
