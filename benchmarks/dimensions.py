"""1% changes into a large PostgreSQL table, beside dbt's incremental model and snapshot."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.dbt_project import NO_TELEMETRY, DbtProject, postgres_job, require_dbt
from tests.support.postgres import postgres_server

ROWS = 5_000_000
ROUNDS = 3
# Each round takes every 125th id, up to a quarter past the last: 1% of the rows, a fifth of them new.
STRIDE = 125
COLUMNS = "id, shop, name, balance"
SHOP = "id % 7"
SHOP_OR_NULL = "nullif(id % 7, 0)"
SINCE = "timestamp '2020-01-01'"
OUR_HISTORY = f", {SINCE} as valid_from, timestamp '9999-12-31' as valid_to, true as is_current"
THEIR_HISTORY = (
    f", md5(id::text) as dbt_scd_id, {SINCE} as dbt_updated_at, {SINCE} as dbt_valid_from"
    ", null::timestamp as dbt_valid_to"
)
# Each table with its shop column, its history columns, and what marks a current row.
TABLES = {
    "theirs.merged": (SHOP, "", "true"),
    "ours.merged": (SHOP, "", "true"),
    "ours.null_keys": (SHOP_OR_NULL, "", "true"),
    "theirs.history": (SHOP, THEIR_HISTORY, "dbt_valid_to is null"),
    "ours.history": (SHOP, OUR_HISTORY, "is_current"),
}
MERGE = '<target id="load" from="source" table="ours.{}" mode="merge" keys="id shop"/>'
JOBS = {
    "merged": '<table id="source" name="changes"/>' + MERGE.format("merged"),
    "null_keys": '<table id="source" name="null_changes"/>' + MERGE.format("null_keys"),
    "history": '<table id="source" name="changes"/><scd2 id="load" from="source" table="ours.history" keys="id"/>',
}
DBT_FILES = {
    "models/merged.sql": """
{{ config(materialized="incremental", incremental_strategy="merge", unique_key=["id", "shop"]) }}
select * from public.changes""",
    "snapshots/history.sql": """
{% snapshot history %}
{{ config(strategy="check", unique_key="id", check_cols=["shop", "name", "balance"]) }}
select * from public.changes
{% endsnapshot %}""",
}
COMPARISONS = (
    ("dbt incremental", "theirs.merged", "merge", "ours.merged"),
    ("merge", "ours.merged", "with NULL keys", "ours.null_keys"),
    ("dbt snapshot", "theirs.history", "<scd2>", "ours.history"),
)


def customers(ids, shop, balance, history=""):
    columns = f"id, {shop} as shop, 'customer ' || id as name, {balance} as balance{history}"
    return f"select {columns} from generate_series({ids}) as id"


def verify(database, rows):
    def digest(query):
        return database.execute(f"select count(*), sum(hash_record(({COLUMNS}))) from ({query}) as rows").fetchone()

    changed = f"id % {STRIDE} between 1 and {ROUNDS}"
    latest = f"case when {changed} then -id else id end"
    current = {
        shop: digest(f"{customers(f'1, {rows * 5 // 4}', shop, latest)} where id <= {rows} or {changed}")
        for shop in (SHOP, SHOP_OR_NULL)
    }
    superseded = digest(f"{customers(f'1, {rows}', SHOP, 'id')} where {changed}")
    for table, (shop, history, is_current) in TABLES.items():
        assert digest(f"select * from {table} where {is_current}") == current[shop], table
        if history:
            assert digest(f"select * from {table} where not {is_current}") == superseded, table


def run_job(folder, warehouse, ledger, name):
    """The seconds that the ledger says the step took."""
    path = folder / f"{name}.xml"
    path.write_text(postgres_job(name, JOBS[name]))
    environment = os.environ | NO_TELEMETRY | {"AIRFLOW_HOME": str(folder)}
    environment |= {"AIRFLOW_CONN_WAREHOUSE": warehouse, "AIRFLOW_CONN_ELTMAESTRO_DEFAULT": ledger}
    command = [sys.executable, "-m", "eltmaestro_provider.cli.main", "run", path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with psycopg.connect(ledger) as connection:
        latest = "select ended_at - started_at from eltmaestro_steps order by ended_at desc limit 1"
        return connection.execute(latest).fetchone()[0].total_seconds()


def measure(database, loaders, rows):
    """For each table, the median seconds of the load, and of the rest of its command."""
    timings = {table: [] for table in TABLES}
    for number in range(1, ROUNDS + 1):
        for source, shop in (("changes", SHOP), ("null_changes", SHOP_OR_NULL)):
            changes = customers(f"{number}, {rows * 5 // 4}, {STRIDE}", shop, "-id")
            database.execute(f"drop table if exists {source}; create table {source} as {changes}; analyze {source}")
        for table in TABLES if number % 2 else reversed(TABLES):
            schema, name = table.split(".")
            start = time.perf_counter()
            load = loaders[schema](name)
            timings[table].append((load, time.perf_counter() - start - load))
    return {table: list(map(statistics.median, zip(*pairs, strict=True))) for table, pairs in timings.items()}


def main(folder, rows, indexed):
    with postgres_server() as postgres:
        warehouse, ledger = postgres.new_database(), postgres.new_database()
        loaders = {
            "theirs": DbtProject(folder / "dbt", warehouse, DBT_FILES).build,
            "ours": partial(run_job, folder, warehouse, ledger),
        }
        with psycopg.connect(warehouse, autocommit=True) as database:
            database.execute("create schema ours; create schema theirs")
            for table, (shop, history, _) in TABLES.items():
                database.execute(f"create table {table} as {customers(f'1, {rows}', shop, 'id', history)}")
                if indexed:
                    database.execute(f"create index on {table} (id)")
            if indexed:
                database.execute("create index on theirs.history (dbt_scd_id)")
            database.execute("vacuum analyze")
            database.execute("checkpoint")
            seconds = measure(database, loaders, rows)
            verify(database, rows)
    print(f"{rows:,} rows, {rows // 100:,} changes, keys {'indexed' if indexed else 'not indexed'}")
    for first_name, first_table, second_name, second_table in COMPARISONS:
        first, second = seconds[first_table][0], seconds[second_table][0]
        print(f"{first_name:16} {first:6.2f} s   {second_name:15} {second:6.2f} s   {second / first:.2f}x")
    print(f"start-up, apart: dbt {seconds['theirs.merged'][1]:.2f} s   eltmaestro {seconds['ours.merged'][1]:.2f} s")


if __name__ == "__main__":
    require_dbt()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=ROWS)
    parser.add_argument("--indexed", action="store_true", help="index the keys, which neither tool does by itself")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), options.rows, options.indexed)
