"""An incremental load as a hand-written Airflow DAG. It needs no connection: it uses the embedded DuckDB file."""

from datetime import UTC, datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task

from eltmaestro_provider.sdk import CutoffHook, CycleTimetable, EltLoadOperator, EltRun, EltSqlOperator

with (
    DAG(
        "flights_in_python",
        schedule=CycleTimetable("DAILY"),
        start_date=datetime(2013, 1, 1, tzinfo=UTC),
        max_active_runs=1,
        tags=["example"],
    ),
    EltRun("DUCKDB", variables={"VAR_AIRPORT": "JFK"}),
):
    load = EltLoadOperator(
        task_id="load",
        path="flights/flights.csv",
        file_options={"nullText": "NA"},
        table="by_hand.flights",
        mode="window",
        window_column="time_hour",
        window="JOB_CUTOFF_DAY",
    )
    summarise = EltSqlOperator(
        task_id="summarise",
        sql="""
            create or replace table by_hand.destinations as
            select dest, count(*) as flights from by_hand.flights where origin = '$VAR_AIRPORT' group by dest
        """,
    )
    announce = BashOperator(task_id="announce", bash_command="echo $JOB_NAME has loaded up to $JOB_CUTOFF_DAY_END_TS")

    @task
    def days_read() -> int:
        start, end = CutoffHook().window("JOB_CUTOFF_DAY")
        return (end - start).days

    load >> summarise >> [announce, days_read()]
