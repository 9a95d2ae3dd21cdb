"""The databases, the ledger and the command line that histories are played on."""

import io
import json
import os
import shutil
import tempfile
import traceback
import uuid
from contextlib import ExitStack, chdir, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import duckdb
import psycopg

IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
TABLES = "select table_schema, table_name from information_schema.tables where table_schema in (current_schema, 'raw')"


class Database:
    def execute(self, sql):
        self.connection.execute(sql)

    def fetch(self, sql):
        return self.connection.execute(sql).fetchall()

    def records(self, sql):
        result = self.connection.execute(sql)
        return [dict(zip((column[0] for column in result.description), row, strict=True)) for row in result.fetchall()]

    def lent(self, reopen):
        return nullcontext()

    def tables(self):
        return {name if schema == self.schema else f"{schema}.{name}" for schema, name in self.fetch(TABLES)}


class DuckDB(Database):
    schema = "main"

    def __init__(self, path):
        self.path, self.backup = path, path.with_suffix(".backup")
        self.uri = json.dumps({"conn_type": "duckdb", "host": str(path)})
        self.connection = duckdb.connect(path)

    @contextmanager
    def lent(self, reopen):
        """Lets the product use the file.

        To start a DuckDB instance costs about as much as a small step. So unless `reopen` is set, the driver gives
        the product new connections to the instance that is already open.
        """
        connect = duckdb.connect

        def join(database=":memory:", **settings):
            return self.connection.cursor() if database == str(self.path) else connect(database, **settings)

        if reopen:
            self.connection.close()
            yield
            self.connection = connect(self.path)
        else:
            with mock.patch.object(duckdb, "connect", join):
                yield

    def back_up(self):
        self.execute("checkpoint")
        shutil.copy(self.path, self.backup)

    def restore(self):
        self.connection.close()
        shutil.copy(self.backup, self.path)
        self.connection = duckdb.connect(self.path)

    def close(self):
        self.execute("pragma disable_checkpoint_on_shutdown")
        self.connection.close()


class Postgres(Database):
    schema = "public"

    def __init__(self, server_url):
        self.name = f"rebuild_{uuid.uuid4().hex}"
        self.uri = f"{server_url.rpartition('/')[0]}/{self.name}"
        self.server = psycopg.connect(server_url, autocommit=True)
        self._reconnect(f"create database {self.name}")

    def _reconnect(self, *statements):
        for statement in statements:
            self.server.execute(statement)
        self.connection = psycopg.connect(self.uri, autocommit=True, prepare_threshold=None)

    def back_up(self):
        self.connection.close()
        self._reconnect(f"create database {self.name}_backup template {self.name}")

    def restore(self):
        self.connection.close()
        self._reconnect(
            f"drop database {self.name} (force)", f"create database {self.name} template {self.name}_backup"
        )

    def close(self):
        self.connection.close()
        for name in (self.name, f"{self.name}_backup"):
            self.server.execute(f"drop database if exists {name} (force)")
        self.server.close()


def command(*arguments):
    """The exit status and the output. The import is late so that the caller can choose which checkout is tested."""
    from eltmaestro_provider.cli.main import main

    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        try:
            status = main(list(arguments))
        except Exception:
            traceback.print_exc()
            status = None
    return status, output.getvalue()


class Site:
    """What the histories of one process share: a source database, and a ledger that is copied for each."""

    def __init__(self, folder, platform, server_url):
        self.folder, self.platform, self.server_url = folder, platform, server_url
        self.source = self._database(folder / "source.duckdb")
        self.schema = self.source.schema
        os.environ["AIRFLOW_CONN_SOURCE"] = self.source.uri
        with self.workspace() as warehouse, warehouse.lent(reopen=False):
            Path("FIRST.xml").write_text(self.job("FIRST", "", '<sql id="idle">select 1</sql>'))
            status, output = command("run", "FIRST.xml")
            assert status == 0, output
            for file in Path().glob("ledger.db*"):
                shutil.copy(file, folder)

    def _database(self, path):
        return Postgres(self.server_url) if self.platform == "POSTGRES" else DuckDB(path)

    def job(self, name, head, steps):
        identity = f"<jobName>{name}</jobName><jobType>{self.platform}</jobType><platformID>warehouse</platformID>"
        return f"<job>{identity}{head}<steps>\n{steps}\n</steps></job>\n"

    @contextmanager
    def workspace(self):
        """Changes to a new folder with a ledger of its own, and yields a new warehouse."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name, chdir(name):
            folder = Path(name)
            for file in self.folder.glob("ledger.db*"):
                shutil.copy(file, folder)
            warehouse = self._database(folder / "warehouse.duckdb")
            ledger = json.dumps({"conn_type": "sqlite", "host": str(folder / "ledger.db")})
            os.environ.update(AIRFLOW_CONN_WAREHOUSE=warehouse.uri, AIRFLOW_CONN_ELTMAESTRO_DEFAULT=ledger)
            try:
                yield warehouse
            finally:
                warehouse.close()


@contextmanager
def open_site(platform, server_url=None):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rebuild-", dir=IN_MEMORY))
        settings = {"AIRFLOW_HOME": f"{folder}/airflow", "HOME": folder, "MAESTRO_TMP_DIR": folder}
        # With one step at a time, a seed gives the same history on every machine.
        settings["AIRFLOW__ELTMAESTRO__RUN_PARALLELISM"] = "1"
        stack.enter_context(mock.patch.dict(os.environ, settings))
        site = Site(Path(folder), platform, server_url)
        stack.callback(site.source.close)
        yield site
