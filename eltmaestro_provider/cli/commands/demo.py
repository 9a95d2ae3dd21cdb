"""The example jobs, run for a week of mornings in a scratch Airflow home."""

from __future__ import annotations

import csv
import logging
import shutil
from argparse import Namespace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import duckdb

import eltmaestro_provider
from eltmaestro_provider.cli import report
from eltmaestro_provider.cli.commands.run import run_job
from eltmaestro_provider.cli.console import DONE, FAILED, OWN_LOGGER, print_table
from eltmaestro_provider.hooks.settings import airflow_home, read_site
from eltmaestro_provider.ledger.records import Status
from eltmaestro_provider.runtime.settling import Settled

_NEW_STEPS = ("by_carrier", "carriers")
_MORNINGS = {
    "2013-01-02": "The first run reads from the epoch.",
    "2013-01-03": "A daily run loads yesterday, and reads the day before it again.",
    "2013-01-04": "Another day. Flights that were still in the air last night have landed since.",
    "2013-01-05": "The source table is away, so the run fails and writes nothing.",
    "2013-01-06": "The source is back. One wider window recovers the failed day.",
    "2013-01-07": "The job gains a summary step. It backfills from the epoch; the old step does not.",
    "2013-01-09": "No run yesterday. This one covers the gap, and the last flights of the file.",
}
_OUTAGE, _NEW_STEP_DAY = "2013-01-05", "2013-01-07"


def main(options: Namespace) -> int:
    if not options.verbose:
        logging.getLogger(OWN_LOGGER).setLevel(logging.CRITICAL)
    folder = Path(shutil.copytree(_examples() / "flights", airflow_home() / "dags"))
    full_job = folder / "flights_daily.xml"
    first_job = _without_new_steps(full_job)
    print("New York's flights of 1 to 7 January 2013, loaded into DuckDB at 00:30 each night.")
    as_expected = True
    loaded_until = ""
    for day, story in _MORNINGS.items():
        clock = f"{day} 00:30:00"
        print(f"\n{day}  {story}")
        if day == _OUTAGE:
            _query("DROP TABLE ops.flights")
        else:
            run_job(folder / "flights_feed.xml", clock)
        before = _flights_before(loaded_until)
        settled = run_job(full_job if day >= _NEW_STEP_DAY else first_job, clock)
        assert settled is not None
        _print_run(settled, late=_flights_before(loaded_until) - before)
        as_expected &= settled.run.status is (Status.FAILED if day == _OUTAGE else Status.COMPLETE)
        loaded_until = day if settled.run.counts else loaded_until
    return DONE if _totals_match(folder / "flights.csv") and as_expected else FAILED


def _examples() -> Path:
    """A wheel carries the examples inside the package, and a checkout beside it."""
    package = Path(eltmaestro_provider.__file__).parent
    return package / "example_dags" if (package / "example_dags").is_dir() else package.parent / "example_dags"


def _without_new_steps(job: Path) -> Path:
    tree = ElementTree.parse(job)
    for steps in tree.iter("steps"):
        steps[:] = [step for step in steps if step.get("id") not in _NEW_STEPS]
    tree.write(earlier := job.with_stem("flights_daily_at_first"))
    return earlier


def _query(sql: str, *parameters: str) -> tuple[Any, ...]:
    with duckdb.connect(read_site().folder / "warehouse.duckdb") as connection:
        return connection.execute(sql, parameters).fetchone() or ()


def _flights_before(day: str) -> int:
    return _query("SELECT count(*) FROM dw.flights WHERE scheduled_at < CAST(? AS date)", day)[0] if day else 0


def _print_run(settled: Settled, late: int) -> None:
    for _, step in settled.steps():
        if step.status is not Status.COMPLETE:
            print(f"  {step.step_id:<9} {step.status:<9} {(step.message or '').partition(': ')[2].partition('!')[0]}")
            continue
        start, end = step.output["window"]
        caught = f", {late} of them late" if late and step.step_id == "flights" else ""
        print(f"  {step.step_id:<9} {step.status:<9} [{start}, {end})  {report.rows(step):>5} rows{caught}")


def _totals_match(source: Path) -> bool:
    with source.open(newline="", encoding="utf-8") as file:
        flights = list(csv.DictReader(file))
    miles = sum(int(flight["distance"]) for flight in flights)
    delay = sum(int(flight["dep_delay"]) for flight in flights if flight["dep_delay"] != "NA")
    totals = {
        "flights": (len(flights), "SELECT count(*) FROM dw.flights"),
        "distinct flights": (len(flights), "SELECT count(DISTINCT (scheduled_at, carrier, flight)) FROM dw.flights"),
        "minutes of delay": (delay, "SELECT sum(dep_delay) FROM dw.flights"),
        "miles, by the summary": (miles, "SELECT sum(miles) FROM dw.carrier_days"),
    }
    compared = [(name, expected, _query(sql)[0]) for name, (expected, sql) in totals.items()]
    print()
    print_table([("", "source file", "warehouse"), *((n, f"{e:,}", f"{a:,}") for n, e, a in compared)], (1, 2))
    matches = all(expected == actual for _, expected, actual in compared)
    print("\nThe totals match: no row lost, none loaded twice." if matches else "\nThe totals DIFFER.")
    return matches
