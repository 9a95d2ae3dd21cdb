"""The page's answers from a real API server: a small job, one with 100,000 runs, and one with 500 steps too."""

import statistics
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks.ledger import multiply_run
from tests.support.postgres import postgres_server
from tests.support.site import GuardedAirflow

JOBS = {"SMALL": (10, 100), "OLD": (10, 100_000), "LARGE": (500, 100)}
SECTIONS = ("", "/graph?run={run}", "/revision", "/step?id=t1&run={run}", "/variables", "/tests", "/next", "/changes")
ROUNDS = 9


def job_text(name, steps):
    pairs = (
        f"""<query id="q{n}" after="{f"t{n // 2}" if n else ""}">select {n} as n, '$JOB_CUTOFF_DAY_START_TS'</query>
        <target id="t{n}" from="q{n}" table="{name}.t{n}" mode="merge" keys="n">
          <test type="notNull" columns="n"/>
        </target>"""
        for n in range(steps // 2)
    )
    head = "<jobType>POSTGRES</jobType><platformID>warehouse</platformID><batchType>30SEC</batchType>"
    return f"<job><jobName>{name}</jobName>{head}<steps>{''.join(pairs)}</steps></job>"


def prepare(airflow):
    """Returns each job's real run. The others are copies of it."""
    airflow.dags.mkdir()
    airflow.environment["AIRFLOW_CONN_WAREHOUSE"] = airflow.warehouse
    for name, (steps, _) in JOBS.items():
        (airflow.dags / f"{name}.xml").write_text(job_text(name, steps))
        airflow.eltmaestro("run", f"{name}.xml", "--now=2020-01-01")
    airflow.eltmaestro("init")
    with sa.create_engine(airflow.ledger.replace("postgresql:", "postgresql+psycopg:")).begin() as connection:
        for run_id, (_, runs) in enumerate(JOBS.values(), 1):
            multiply_run(connection, runs, run_id)
    return {name: run_id for run_id, name in enumerate(JOBS, 1)}


def median_ms(client, address):
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        client.get(address).raise_for_status()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main(home):
    with postgres_server() as postgres:
        airflow = GuardedAirflow(home, postgres)
        real_runs = prepare(airflow)
        with airflow.running(triggerer=False):
            airflow.set_paused("LARGE", True)
            client = airflow.client("admin")
            print(f"{'':22}", *(f"{f'{steps} steps, {runs:,} runs':>26}" for steps, runs in JOBS.values()))
            addresses = {section or "/": f"/dags/{{name}}{section}" for section in SECTIONS}
            addresses["Airflow's own graph"] = f"{airflow.url}/ui/structure/structure_data?dag_id={{name}}"
            for title, address in addresses.items():
                times = [median_ms(client, address.format(name=name, run=run)) for name, run in real_runs.items()]
                print(f"{title.partition('?')[0]:22}", *(f"{ms:15.0f} ms {ms / times[0]:6.2f}x" for ms in times))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
