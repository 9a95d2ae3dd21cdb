"""A real Airflow on the loopback address: API server, scheduler, DAG processor and triggerer, on PostgreSQL."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote

import httpx
import psutil
import psycopg

from tests.support.processes import eventually, free_port


class Airflow:
    def __init__(self, home, postgres, environment):
        self.home, self.dags, self.port = home, home / "dags", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.warehouse, self.metadata = postgres.new_database(), postgres.new_database()
        settings = {
            "DATABASE__SQL_ALCHEMY_CONN": self.metadata.replace("postgresql:", "postgresql+psycopg:"),
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": "6",
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "API__BASE_URL": self.url,
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
            "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        }
        self.environment = {
            **os.environ,
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            "AIRFLOW_HOME": str(home),
            "HOME": str(home),
            "AIRFLOW_CONN_ELTMAESTRO_DEFAULT": postgres.new_database(),
            **environment,
        }
        self.api = httpx.Client(base_url=f"{self.url}/api/v2", trust_env=False, timeout=60)

    def command(self, *arguments, module="airflow"):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, cwd=self.dags, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def eltmaestro(self, *arguments):
        return self.command(*arguments, module="eltmaestro_provider.cli.main")

    @contextmanager
    def running(self):
        self.command("db", "migrate")
        # In Airflow's own database, where a task must ask the API server for it.
        self.command("connections", "add", "warehouse", "--conn-uri", self.warehouse)
        services = (
            ["api-server", "--host", "127.0.0.1", "--port", str(self.port)],
            ["scheduler", "--skip-serve-logs"],
            ["triggerer", "--skip-serve-logs"],
            ["dag-processor"],
        )
        with ExitStack() as stack:
            for service in services:
                log = stack.enter_context((self.home / f"{service[0]}.log").open("w"))
                command = [sys.executable, "-m", "airflow", *service]
                process = subprocess.Popen(command, env=self.environment, cwd=self.home, stdout=log, stderr=log)
                stack.callback(_end, process)
            token = eventually(self._token, "the API server", 180)
            self.api.headers["Authorization"] = f"Bearer {token}"
            yield self

    def _token(self):
        with suppress(httpx.TransportError):
            return self.api.get(f"{self.url}/auth/token").json()["access_token"]

    def call(self, method, path, **body):
        response = self.api.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def sql(self, sql, database=None):
        with psycopg.connect(database or self.warehouse, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def set_paused(self, dag_id, paused):
        eventually(lambda: self.api.get(f"/dags/{dag_id}").is_success, f"the DAG {dag_id}", 120)
        self.call("PATCH", f"/dags/{dag_id}", is_paused=paused)

    def trigger(self, dag_id, logical_date=None, **conf):
        self.set_paused(dag_id, False)
        run = self.call("POST", f"/dags/{dag_id}/dagRuns", logical_date=logical_date, conf=conf)
        return DagRun(self, dag_id, run["dag_run_id"])

    def runs(self, dag_id):
        found = self.call("GET", f"/dags/{dag_id}/dagRuns?order_by=id")["dag_runs"]
        return [DagRun(self, dag_id, run["dag_run_id"]) for run in found]

    def history(self, job_name):
        (self.home / "named.xml").write_text(f"<job><jobName>{job_name}</jobName><jobType>DUCKDB</jobType></job>")
        return json.loads(self.eltmaestro("history", self.home / "named.xml", "--json"))


class DagRun:
    def __init__(self, airflow, dag_id, run_id):
        self.airflow, self.dag_id, self.run_id = airflow, dag_id, run_id
        self.path = f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"

    @property
    def state(self):
        return self.airflow.call("GET", self.path)["state"]

    def wait(self, poll_seconds=0.5):
        return eventually(
            lambda: (state := self.state) in ("success", "failed") and state, self.path, 240, poll_seconds
        )

    def tasks(self):
        found = self.airflow.call("GET", f"{self.path}/taskInstances?limit=100")["task_instances"]
        return {
            task["task_id"] + (f"[{task['map_index']}]" if task["map_index"] >= 0 else ""): task["state"]
            for task in found
        }

    def task(self, task_id, detail=""):
        return self.airflow.call("GET", f"{self.path}/taskInstances/{task_id}{detail}")

    def log(self, task_id):
        return json.dumps(self.task(task_id, f"/logs/{self.task(task_id)['try_number']}"))

    def clear(self, *task_ids, only_failed=False):
        chosen = {"task_ids": list(task_ids)} if task_ids else {}
        path = f"/dags/{self.dag_id}/clearTaskInstances"
        self.airflow.call("POST", path, dag_run_id=self.run_id, dry_run=False, only_failed=only_failed, **chosen)
        return self


def _end(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()
