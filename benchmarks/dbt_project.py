"""A dbt project on a PostgreSQL database, for the benchmarks that run beside dbt."""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.parse import urlsplit

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SCARF_ANALYTICS": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DBT_VERSION_CHECK": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}
DBT = Path(sysconfig.get_path("scripts")) / "dbt"


def require_dbt():
    if not (DBT.exists() and importlib.util.find_spec("cosmos")):
        sys.exit("This needs dbt-postgres and astronomer-cosmos: pip install -e '.[test,dbt]' in a venv of its own")


def postgres_job(name, steps):
    head = f"<jobName>{name}</jobName><jobType>POSTGRES</jobType><platformID>warehouse</platformID>"
    return f"<job>{head}<steps>{steps}</steps></job>"


class DbtProject:
    """It builds in the schema `theirs`."""

    def __init__(self, folder, database, files):
        self.folder = folder
        url = urlsplit(database)
        output = {"type": "postgres", "host": url.hostname, "port": url.port, "dbname": url.path[1:]}
        output |= {"user": url.username, "password": url.password, "schema": "theirs", "threads": 4}
        settings = {
            "dbt_project.yml": json.dumps({"name": "bench", "profile": "bench"}),
            "profiles.yml": json.dumps({"bench": {"target": "bench", "outputs": {"bench": output}}}),
        }
        for name, text in (settings | files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def command(self, *arguments):
        environment = os.environ | NO_TELEMETRY
        done = subprocess.run([DBT, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def build(self, node):
        """The seconds that dbt says the node took."""
        self.command("build", "--select", node)
        [result] = json.loads((self.folder / "target/run_results.json").read_text())["results"]
        return result["execution_time"]
