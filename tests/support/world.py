"""A user's surroundings: a folder of jobs, a warehouse, an Airflow home, and the command line."""

import json
import subprocess
import sys
from dataclasses import dataclass

import duckdb
import psycopg

from eltmaestro_provider.cli.main import main

START, END = "$BATCH_START_DATA_VALIDITY_TIMESTAMP", "$BATCH_END_DATA_VALIDITY_TIMESTAMP"
EPOCH = "1970-01-01 00:00:00"
DAILY = "<batchType>DAILY</batchType>"


@dataclass
class Result:
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    def __contains__(self, text):
        return text in self.text


class World:
    def __init__(self, folder, monkeypatch, capfd, platform, ledger, server):
        self.folder, self.platform, self.server = folder, platform, server
        self.setenv, self._capfd = monkeypatch.setenv, capfd
        self.home = folder / "airflow"
        monkeypatch.chdir(folder)
        for name, path in {"AIRFLOW_HOME": self.home, "HOME": folder, "MAESTRO_TMP_DIR": folder}.items():
            self.setenv(name, str(path))
        if ledger == "postgres":
            self.setenv("AIRFLOW_CONN_ELTMAESTRO_DEFAULT", server.new_database())
        self.new_warehouse("first")

    def new_warehouse(self, name):
        if self.platform == "POSTGRES":
            self.warehouse = self.server.new_database()
            self.setenv("AIRFLOW_CONN_WAREHOUSE", self.warehouse)
        else:
            self.warehouse = str(self.folder / f"{name}.duckdb")
            self.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "duckdb", "host": self.warehouse}))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def job(self, steps, head="", name="MAIN", folder="."):
        """The steps start on line 4."""
        identity = f"<jobName>{name}</jobName><jobType>{self.platform}</jobType><platformID>warehouse</platformID>"
        return self.write(f"{folder}/{name}.xml", f"<job>{identity}\n{head}\n<steps>\n{steps}</steps></job>\n")

    def sql(self, sql):
        if self.platform == "DUCKDB":
            with duckdb.connect(self.warehouse) as connection:
                return connection.execute(sql).fetchall()
        with psycopg.connect(self.warehouse, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def column(self, sql):
        return [row[0] for row in self.sql(sql)]

    def tables(self):
        own = "table_schema not in ('pg_catalog', 'information_schema', '_eltmaestro')"
        return self.column(f"select table_name from information_schema.tables where {own} order by 1")

    def cli(self, *arguments, status=0):
        self._capfd.readouterr()
        got = main(list(map(str, arguments)))
        result = Result(*self._capfd.readouterr())
        assert got == status, result.text
        assert "Traceback" not in result.text
        return result

    def _command(self, verb, now, job, settings):
        clock = [f"--now={now}"] if now else []
        return [verb, f"{job}.xml", *clock, *(f"--set={name}={value}" for name, value in settings.items())]

    def run(self, now=None, status=0, job="MAIN", **settings):
        return self.cli(*self._command("run", now, job, settings), status=status)

    def variables(self, now=None, job="MAIN", **settings):
        return json.loads(self.cli(*self._command("variables", now, job, settings), "--json").out)

    def window(self, now, job="MAIN", **settings):
        variables = self.variables(now, job, **settings)
        return variables[START], variables[END]

    def history(self, job="MAIN"):
        return json.loads(self.cli("history", f"{job}.xml", "--json").out)

    def statuses(self, job="MAIN"):
        return [run["status"] for run in self.history(job)]

    def faults(self, job="MAIN"):
        return self.cli("check", f"{job}.xml", status=2).out.splitlines()

    def spawn(self, *arguments):
        command = [sys.executable, "-m", "eltmaestro_provider.cli.main", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())
