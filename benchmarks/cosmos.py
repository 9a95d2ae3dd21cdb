"""Twenty transforms as one job under a real scheduler, beside the same twenty as dbt models under Cosmos."""

import argparse
import statistics
import tempfile
from datetime import datetime
from itertools import product
from pathlib import Path

from benchmarks.dbt_project import NO_TELEMETRY, DbtProject, postgres_job, require_dbt
from tests.support.airflow import Airflow
from tests.support.postgres import postgres_server

ROWS = 100_000
ROUNDS = 3
SHOPS = ("north", "east", "south", "west")
CONTENDERS = {
    "ours": "one job",
    "task_a_model": "Cosmos, one task a model",
    "watcher": "Cosmos, watcher mode",
    "one_task": "Cosmos, one dbt run task",
}
EXPECTED = """
select item, sum(quantity * cents + quantity * cents / 5) as gross, sum(quantity) as sold,
  sum(quantity * cents + quantity * cents / 5)::numeric / sum(quantity) as unit_price
from sales where quantity > 0 group by item having item % 10 > 0"""
COSMOS_DAGS = """
from airflow.sdk import DAG
from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, TestBehavior
from cosmos.operators.local import DbtRunLocalOperator

project = {project!r}
profile = ProfileConfig("bench", "bench", profiles_yml_filepath=project + "/profiles.yml")
in_process = InvocationMode.DBT_RUNNER
lean = dict(install_deps=False, emit_datasets=False)


def cosmos_dag(dag_id, mode):
    return DbtDag(
        dag_id=dag_id,
        project_config=ProjectConfig(project, manifest_path=project + "/target/manifest.json", install_dbt_deps=False),
        profile_config=profile,
        execution_config=ExecutionConfig(execution_mode=mode, invocation_mode=in_process),
        render_config=RenderConfig(
            load_method=LoadMode.DBT_MANIFEST, test_behavior=TestBehavior.NONE, emit_datasets=False
        ),
    )


task_a_model = cosmos_dag("task_a_model", ExecutionMode.LOCAL)
watcher = cosmos_dag("watcher", ExecutionMode.WATCHER)
with DAG("one_task"):
    DbtRunLocalOperator(task_id="run", project_dir=project, profile_config=profile, invocation_mode=in_process, **lean)
"""


def ref(name):
    return "public.sales" if name == "sales" else f"{{{{ ref('{name}') }}}}"


def filtered(name, source, condition):
    step = f'<filter id="{name}" from="{source}">{condition}</filter>'
    return name, step, f"select * from {ref(source)} where {condition}"


def computed(name, source, column, sql):
    step = f'<function id="{name}" from="{source}" keep="true"><column name="{column}">{sql}</column></function>'
    return name, step, f"select *, {sql} as {column} from {ref(source)}"


def by_item(name, source, **sums):
    columns = "".join(f'<column name="{column}">sum({of})</column>' for column, of in sums.items())
    items = ", ".join(f"sum({of}) as {column}" for column, of in sums.items())
    step = f'<aggregate id="{name}" from="{source}" groupBy="item">{columns}</aggregate>'
    return name, step, f"select item, {items} from {ref(source)} group by item"


def transforms():
    """Each with its name, its step and its model: four branches of four, which dbt can run at once, then four more."""
    for shop in SHOPS:
        yield filtered(f"{shop}_sales", "sales", f"shop = '{shop}' and quantity > 0")
        yield computed(f"{shop}_net", f"{shop}_sales", "net", "quantity * cents")
        yield computed(f"{shop}_taxed", f"{shop}_net", "taxed", "net + net / 5")
        yield by_item(f"{shop}_items", f"{shop}_taxed", gross="taxed", sold="quantity")
    branches = [f"{shop}_items" for shop in SHOPS]
    union = " union all ".join(f"select * from {ref(branch)}" for branch in branches)
    yield "all_shops", f'<union id="all_shops" from="{" ".join(branches)}"/>', union
    yield by_item("totals", "all_shops", gross="gross", sold="sold")
    yield computed("priced", "totals", "unit_price", "gross / sold")
    yield filtered("report", "priced", "item % 10 > 0")


def write_dags(airflow):
    steps = "".join(step for _, step, _ in transforms())
    target = '<target id="load" from="report" table="ours.report" mode="overwrite"/>'
    airflow.dags.mkdir()
    (airflow.dags / "ours.xml").write_text(postgres_job("ours", f'<table id="sales" name="sales"/>{steps}{target}'))
    # The other models are views, so dbt too computes the rows only once.
    models = {f"models/{name}.sql": sql for name, _, sql in transforms()}
    models["models/report.sql"] = '{{ config(materialized="table") }}\n' + models["models/report.sql"]
    project = DbtProject(airflow.home / "bench", airflow.warehouse, models)
    project.command("parse")
    (airflow.dags / "theirs.py").write_text(COSMOS_DAGS.format(project=str(project.folder)))


def seconds_a_run(airflow, dag_id):
    airflow.sql("drop schema if exists ours, theirs cascade")
    run = airflow.trigger(dag_id)
    assert run.wait(poll_seconds=1) == "success", run.tasks()
    table = "ours.report" if dag_id == "ours" else "theirs.report"
    expected = airflow.sql(f"{EXPECTED} order by item")
    assert expected
    assert airflow.sql(f"select item, gross, sold, unit_price from {table} order by item") == expected, dag_id
    times = airflow.call("GET", run.path)
    return (datetime.fromisoformat(times["end_date"]) - datetime.fromisoformat(times["start_date"])).total_seconds()


def main(home, rows, rounds):
    with postgres_server() as postgres:
        airflow = Airflow(home, postgres, NO_TELEMETRY | {"AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1"})
        write_dags(airflow)
        airflow.eltmaestro("init")
        airflow.sql(f"""
            create table sales as
            select (array{list(SHOPS)})[n % 4 + 1] as shop, n % 997 as item, n % 9 as quantity, n % 5000 as cents
            from generate_series(1, {rows}) as n;
            analyze sales""")
        with airflow.running():
            for dag_id in CONTENDERS:  # So that no run competes with the parsing of DAG files.
                airflow.set_paused(dag_id, False)
            timings = {dag_id: [] for dag_id in CONTENDERS}
            for number, dag_id in product(range(rounds), CONTENDERS):
                # The slowest sits out the first of several rounds, in which the workers are still cold.
                if dag_id != "task_a_model" or number > 0 or rounds == 1:
                    timings[dag_id].append(seconds_a_run(airflow, dag_id))
    medians = [statistics.median(seconds) for seconds in timings.values()]
    for name, seconds in zip(CONTENDERS.values(), medians, strict=True):
        print(f"{name:26} {seconds:6.1f} s   {seconds / medians[0]:.1f}x")


if __name__ == "__main__":
    require_dbt()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=ROWS)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.rows, options.rounds)
