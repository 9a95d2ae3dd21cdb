"""What Airflow's DAG processor, and a worker, spend on a folder of jobs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

STEPS = 20
ROUNDS = 3
SQL = "delete from t{n} where ts >= '{start}'; insert into t{n} select * from s{n} where ts >= '{start}'"
OURS, THEIRS = "$BATCH_START_DATA_VALIDITY_TIMESTAMP", "{{ data_interval_start }}"
OPERATOR = "airflow.providers.common.sql.operators.sql.SQLExecuteQueryOperator"


def write_jobs(folder, count):
    after = ["", *(f'after="s{n}"' for n in range(STEPS))]
    head = (
        '<jobType>POSTGRES</jobType><platformID>w</platformID><batchType>DAILY</batchType><schedule cron="0 3 * * *"/>'
    )
    for job in range(count):
        # Each job has tables of its own, so that no cache can answer for another job's SQL.
        own = "".join(f'<sql id="s{n}" {after[n]}>{SQL.format(n=f"{job}_{n}", start=OURS)}</sql>' for n in range(STEPS))
        (folder / f"job{job}.xml").write_text(f"<job><jobName>job{job}</jobName>{head}<steps>{own}</steps></job>")
    subprocess.run(
        [sys.executable, "-m", "eltmaestro_provider.cli.main", "init", folder], check=True, capture_output=True
    )
    return folder / "eltmaestro_jobs.py"


def write_python(folder, count):
    (folder / "dags.py").write_text(f"""
from datetime import datetime
from airflow.sdk import DAG, chain
from {OPERATOR.replace(".SQLExecute", " import SQLExecute")}
for job in range({count}):
    with DAG(f"job{{job}}", schedule="0 3 * * *", start_date=datetime(2020, 1, 1), max_active_runs=1) as dag:
        chain(*(SQLExecuteQueryOperator(task_id=f"s{{n}}", conn_id="w", sql={SQL!r}.format(n=n, start={THEIRS!r}))
                for n in range({STEPS})))
    globals()[dag.dag_id] = dag
""")
    return folder / "dags.py"


def write_dag_factory(folder, count):
    tasks = {
        f"s{n}": {"operator": OPERATOR, "conn_id": "w", "sql": SQL.format(n=n, start=THEIRS)}
        | ({"dependencies": [f"s{n - 1}"]} if n else {})
        for n in range(STEPS)
    }
    for job in range(count):
        dag = {"schedule": "0 3 * * *", "start_date": "2020-01-01", "max_active_runs": 1, "tasks": tasks}
        (folder / f"job{job}.yml").write_text(yaml.safe_dump({f"job{job}": dag}))
    loader = f"# airflow dag\nimport dagfactory\ndagfactory.load_yaml_dags(globals(), dags_folder={str(folder)!r})\n"
    (folder / "dags.py").write_text(loader)
    return folder / "dags.py"


def parse(file):
    """In a process of its own: load the file and serialise its DAGs, as the DAG processor does."""
    from airflow.dag_processing.dagbag import DagBag
    from airflow.serialization.serialized_objects import DagSerialization

    started = time.perf_counter()
    bag = DagBag(file)
    loaded = time.perf_counter()
    for dag in bag.dags.values():
        DagSerialization.to_dict(dag)
    assert not bag.import_errors, bag.import_errors
    print(json.dumps({"dags": len(bag.dags), "load": loaded - started, "total": time.perf_counter() - started}))


def measure(file, dags, **environment):
    command = [sys.executable, "-m", "benchmarks.parse", file]
    output = subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    assert result["dags"] == dags, result
    return result


def main(scratch):
    os.environ.update(AIRFLOW_HOME=str(scratch), AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="0")

    def written(write, count):
        (folder := scratch / f"{write.__name__}_{count}").mkdir()
        return write(folder, count)

    small, large = written(write_jobs, 500), written(write_jobs, 5000)
    worker = {"_AIRFLOW_PARSING_CONTEXT_DAG_ID": "job499"}
    contenders = {
        "Python, 500 DAGs": (written(write_python, 500), 500, {}),
        "dag-factory, 500 DAGs": (written(write_dag_factory, 500), 500, {}),
        "500 jobs": (small, 500, {}),
        "500 jobs, the faults file": (small.with_name("eltmaestro_faults.py"), 0, {}),
        "5,000 jobs": (large, 5000, {}),
        "a worker, of 500 jobs": (small, 1, worker),
        "a worker, of 5,000 jobs": (large, 1, worker),
    }
    first_check = measure(small.with_name("eltmaestro_faults.py"), 0)["load"]
    rounds = [{name: measure(file, n, **env) for name, (file, n, env) in contenders.items()} for _ in range(ROUNDS)]
    medians = {n: {k: statistics.median(r[n][k] for r in rounds) for k in ("load", "total")} for n in contenders}
    python = medians["Python, 500 DAGs"]
    print(f"{'':28}{'load':>18}{'load and serialise':>22}")
    for name, median in medians.items():
        load, total = (f"{median[k]:.2f} s {median[k] / python[k]:6.2f}x" for k in ("load", "total"))
        print(f"{name:28}{load:>18}{total:>22}")
    print(f"The faults file's first parse, which checks all 500 jobs in full: {first_check:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:]:
        parse(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
