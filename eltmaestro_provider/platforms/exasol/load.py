"""Exasol is loaded by an IMPORT, which reads CSV from this worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyexasol

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.formats.file_writer import write_csv
from eltmaestro_provider.platforms.base.results import ARROW_INSTANT, ARROW_WALL_TIME
from eltmaestro_provider.platforms.base.task_services import Setting
from eltmaestro_provider.platforms.dbapi.connection import DbapiConnection
from eltmaestro_provider.platforms.dbapi.load import Batches, DbapiLoader
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName

_FIRST_VERSION = (8, 32)
_DRIVERS_IMPORT = "IMPORT INTO t (c) FROM CSV AT '<this worker>' FILE '000.csv' SKIP = 1"


class ExasolLoader(DbapiLoader):
    connection: DbapiConnection

    def barred_text(self) -> str | None:
        is_allowed = self.connection.task.setting("EXA_EMPTY_TEXT_IS_NULL").strip().lower() == "true"
        return None if is_allowed else super().barred_text()

    def _load(self, batches: Batches, table: TableName, columns: Sequence[Column], command: Setting) -> None:
        if command(TARGET="t", COLUMNS="c") != _DRIVERS_IMPORT:
            remedy = "leave $LOAD_COMMAND alone, or start it with ! for a loader"
            raise EltError("pyexasol writes its own IMPORT", remedy)
        driver = self.connection.driver
        if (version := driver.exasol_db_version).release < _FIRST_VERSION:
            raise EltError(f"Exasol {version} may cut times to milliseconds", "load into Exasol 8.32 or later")
        failures: list[Exception] = []

        def wall_times() -> Batches:
            try:
                for batch in batches:
                    schema = [pa.field(f.name, ARROW_WALL_TIME) if f.type == ARROW_INSTANT else f for f in batch.schema]
                    yield batch.cast(pa.schema(schema))
            except Exception as error:
                failures.append(error)
                raise

        def send(pipe: IO[bytes], source: Batches) -> None:
            write_csv(pipe, pa.schema([("header", pa.null())]), source, ",")

        options = {"columns": [column.name for column in columns], "skip": 1}
        names = ", ".join(self.platform.quote(column.name) for column in columns)
        statement = command(TARGET=self.platform.table(table), COLUMNS=names)
        with self.connection.recorder.work(statement), self.connection.calling():
            # IMPORT reads an instant as a wall time, and UTC repeats no hour.
            driver.execute("ALTER SESSION SET TIME_ZONE = 'UTC'")
            try:
                driver.import_from_callback(send, wall_times(), table.parts[-2:], import_params=options)
            except pyexasol.ExaError:
                if failures:  # The driver has wrapped the stream's own error.
                    raise failures[0] from None
                raise
            finally:
                if not driver.is_closed:
                    zone = self.platform.literal(self.connection.request.zone.key)
                    driver.execute(f"ALTER SESSION SET TIME_ZONE = {zone}")
