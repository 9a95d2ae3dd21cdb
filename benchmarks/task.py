"""What one SQL task costs under a real scheduler, beside SQLExecuteQueryOperator."""

import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from tests.support.airflow import Airflow
from tests.support.postgres import postgres_server

STEPS = 20
ROUNDS = 3
SQL = "insert into notes values (1)"


def write_dags(folder):
    folder.mkdir()
    after = ["", *(f'after="s{n}"' for n in range(STEPS))]
    steps = "".join(f'<sql id="s{n}" {after[n]}>{SQL}</sql>' for n in range(STEPS))
    head = "<jobName>ours</jobName><jobType>POSTGRES</jobType><platformID>warehouse</platformID>"
    (folder / "ours.xml").write_text(f"<job>{head}<steps>{steps}</steps></job>")
    (folder / "theirs.py").write_text(f"""
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, chain
with DAG("theirs"):
    chain(*(SQLExecuteQueryOperator(task_id=f"s{{n}}", conn_id="warehouse", sql="{SQL}") for n in range({STEPS})))
""")


def seconds_a_task(airflow, dag_id):
    """From one task's start to the next one's, and from a task's start to its own end."""
    run = airflow.trigger(dag_id)
    assert run.wait(poll_seconds=3) == "success"
    tasks = [run.task(f"s{n}") for n in range(STEPS)]
    first, last = (datetime.fromisoformat(tasks[n]["start_date"]) for n in (0, -1))
    return (last - first).total_seconds() / (STEPS - 1), statistics.median(task["duration"] for task in tasks)


def main(home):
    with postgres_server() as postgres:
        airflow = Airflow(home, postgres, {"AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1"})
        write_dags(airflow.dags)
        airflow.eltmaestro("init")
        airflow.sql("create table notes(n int)")
        with airflow.running():
            rounds = [[seconds_a_task(airflow, dag_id) for dag_id in ("theirs", "ours")] for _ in range(ROUNDS)]
        assert airflow.sql("select count(*) from notes") == [(2 * ROUNDS * STEPS,)]
    for number, measure in enumerate(("start to next start", "on the worker")):
        theirs, ours = (statistics.median(side[number] for side in sides) for sides in zip(*rounds, strict=True))
        print(f"{measure:20} SQLExecuteQueryOperator {theirs:.2f} s   <sql> {ours:.2f} s   {ours / theirs:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
