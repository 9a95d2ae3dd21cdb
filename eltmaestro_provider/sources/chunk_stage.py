"""A chunked extract has a stage that outlives a failure, and a log of the chunks in it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from decimal import Decimal

from eltmaestro_provider.platforms.base.database import Transactions
from eltmaestro_provider.platforms.base.session import Session
from eltmaestro_provider.platforms.base.source import Scalar
from eltmaestro_provider.sources.keys import deleted_as, key_matches
from eltmaestro_provider.sources.row_source import Sink
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName
from eltmaestro_provider.sql.trees import (
    all_of,
    as_bare,
    bare,
    count_rows,
    delete,
    in_list,
    insert_values,
    select,
    select_all,
)

CHUNK = "eltmaestro_chunk"
"""The staged column that holds the label of the chunk which brought the row."""
LABELS_A_TRY = 100_000
_PLAN = -1
_READERS: dict[type, Callable[[str], Scalar]] = {datetime: datetime.fromisoformat, date: date.fromisoformat}
_READERS |= {kind: kind for kind in (Decimal, int, float, str)}


@dataclass(frozen=True)
class Finished:
    label: int
    """The value of the stage's chunk column: the try's number times LABELS_A_TRY, plus the chunk's."""
    rows: int
    mark: str | None
    checksum: int | None

    @property
    def number(self) -> int:
        return self.label % LABELS_A_TRY


def chunks_name(owner: Sequence[str]) -> str:
    return f"chunks_{hashlib.sha256(json.dumps(owner).encode()).hexdigest()[:24]}"


class ChunkStage:
    def __init__(self, sink: Sink, owner: Sequence[str]) -> None:
        self._template, self._session, platform = sink.template, sink.session, sink.session.platform
        # Without a transaction, a chunk that was cut short has left rows behind, so each try gets a new stage.
        self.is_resumable = platform.capabilities.transactions is not Transactions.NONE
        schema, name = platform.fold(sink.template("SYSTEM_BOOKKEEPING_SCHEMA")), chunks_name(owner)
        self.table, self._log = (
            TableName(platform.fold(name + end), schema) if self.is_resumable else sink.session.stages.new_scratch()
            for end in ("", "_log")
        )

    def earlier(self, recipe: str) -> tuple[list[Scalar], list[Finished]] | None:
        """Return the boundaries and finished chunks of an earlier try that read the same rows into the same columns."""
        if not (self._session.catalog.columns(self.table) and self._session.catalog.columns(self._log)):
            return None
        entries = {int(label): json.loads(entry) for label, entry in self._session.fetch(select_all(self._log))}
        plan = entries.pop(_PLAN, {})
        if plan.get("recipe") != recipe:
            return None
        readers = {kind.__name__: read for kind, read in _READERS.items()}
        boundaries = [readers[kind](text) for kind, text in plan["boundaries"]]
        return boundaries, [Finished(**entry) for entry in entries.values()]

    def create(self, recipe: str, boundaries: Sequence[Scalar], columns: Sequence[Column]) -> None:
        session, platform = self._session, self._session.platform
        spelt = [(next(k for k in _READERS if isinstance(value, k)).__name__, str(value)) for value in boundaries]
        log_columns = [platform.column("chunk_label", "bigint"), platform.column("chunk_entry", "text")]
        plan = json.dumps({"recipe": recipe, "boundaries": spelt})
        with session.altering():
            self.drop()
            session.catalog.create_schema(self.table)
            session.execute(platform.creation(self._template, self.table, columns))
            with session.recorder.bookkeeping():
                session.execute(platform.creation(self._template, self._log, log_columns))
                session.execute(insert_values(self._log, [(_PLAN, plan)]))

    def record(self, session: Session, chunk: Finished) -> None:
        """Call this in the transaction that loads the chunk."""
        with session.recorder.bookkeeping():
            session.execute(insert_values(self._log, [(chunk.label, json.dumps(asdict(chunk)))]))

    def chunk_count(self) -> int:
        query = select([as_bare(count_rows(), "n")], self._log, where=bare("chunk_label").neq(_PLAN))
        self._session.connection.catch_up(query)  # Other connections have loaded the chunks.
        return int(self._session.fetch(query)[0][0])

    def discard(self, chunks: Sequence[Finished]) -> None:
        if labels := [chunk.label for chunk in chunks]:
            with self._session.transaction():
                self._session.execute(delete(self.table, where=in_list(bare(CHUNK), labels)))
                with self._session.recorder.bookkeeping():
                    self._session.execute(delete(self._log, where=in_list(bare("chunk_label"), labels)))

    def keep_latest(self, keys: Sequence[Column], tries: int) -> None:
        """Where several tries have read a key, keep only the row that the last one saw."""
        self._session.stages.analyze(self.table)
        alias = deleted_as(self._session.platform, self.table)
        for first_label in range(LABELS_A_TRY, tries * LABELS_A_TRY, LABELS_A_TRY):
            later = select_all(self.table, where=bare(CHUNK) >= first_label)
            for match in key_matches(self._session, later, keys):
                is_superseded = all_of(bare(CHUNK) < first_label, match.found_in(later, alias))
                self._session.execute(delete(self.table, alias, where=is_superseded))

    def drop(self) -> None:
        for table in (self._log, self.table):
            if self._session.catalog.columns(table):
                with self._session.recorder.bookkeeping():
                    self._session.stages.drop(table)
