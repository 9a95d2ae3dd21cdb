"""The commands that try the provider out: conformance and demo.

The demo runs the example jobs for a week of mornings in a scratch Airflow home, and can serve the result.
"""

from __future__ import annotations

import csv
import json
import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import duckdb
import httpx

import eltmaestro_provider
from eltmaestro_provider.cli.browser import open_in_browser
from eltmaestro_provider.cli.commands.authoring import init_command
from eltmaestro_provider.cli.console import DONE, FAILED, PROVIDER_LOGGER, print_table
from eltmaestro_provider.cli.run_reports import row_count
from eltmaestro_provider.dags.local_run import run_job
from eltmaestro_provider.designer.app import require_bundle
from eltmaestro_provider.designer.server import DesignerServer
from eltmaestro_provider.errors import EltError, suggest
from eltmaestro_provider.hooks.platform import PlatformHook
from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.hooks.settings import airflow_home, read_site
from eltmaestro_provider.platforms.registry import platform_named
from eltmaestro_provider.run.end import Settled
from eltmaestro_provider.state.ledger.records import Status
from eltmaestro_provider.testing.conformance.suite import CASES, run_case
from eltmaestro_provider.testing.conformance.trial import Mismatch
from eltmaestro_provider.ui.mount import TAB

_NEW_STEPS = ("recent", "by_carrier", "carriers")
_OUTAGE, _UPGRADE, _RELOAD, _BACKFILL = "2013-01-05 00:30", "2013-01-07 00:30", "2013-01-07 09:00", "2013-01-03 12:00"
_RUNS = {
    "2013-01-02 00:30": "The first run reads from the epoch.",
    "2013-01-03 00:30": "A daily run loads yesterday, and reads the day before it again.",
    "2013-01-04 00:30": "Another day. Flights that were still in the air last night have landed since.",
    _OUTAGE: "The source table is away, so the run fails and writes nothing.",
    "2013-01-06 00:30": "The source is back. One wider window recovers the failed day.",
    _UPGRADE: "The job gains a summary step. It backfills from the epoch; the old step does not.",
    _RELOAD: "Someone reloads two days. Their rows are replaced, not doubled.",
    _BACKFILL: "A run with a past clock replays the window of its time, and moves no later one.",
    "2013-01-09 00:30": "No run yesterday. This one covers the gap, and the last flights of the file.",
}
_RELOADED = {"RELOAD_FROM": "2013-01-03", "RELOAD_TO": "2013-01-05"}
_HOST, _USER, _DAG_ID = "127.0.0.1", "admin", "FLIGHTS_DAILY"
_POLL_SECONDS = 0.5


def conformance_command(options: Namespace) -> int:
    platform = platform_named(options.platform) if options.platform else PlatformHook().platform(options.connection)
    chosen = [options.only] if options.only in CASES else [name for name in CASES if options.only in name]
    if not chosen:
        raise EltError(f"no case has {options.only!r} in its name", suggest(options.only, CASES))
    _silence_steps(options)
    failures = 0
    for name in chosen:
        started = time.monotonic()
        try:
            run_case(CASES[name], platform, options.connection)
            print(f"ok    {name} ({time.monotonic() - started:.1f} s)", flush=True)
        except (Mismatch, EltError) as mismatch:
            failures += 1
            print(f"FAIL  {name}: {SECRETS.mask(str(mismatch))}", flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)} cases hold on {platform.code}")
    return FAILED if failures else DONE


def demo_command(options: Namespace) -> int:
    if options.serve:
        _require_free_port(options.port)
        require_bundle()
    _silence_steps(options)
    folder = airflow_home() / "dags"
    if not _load_week(folder):
        return FAILED
    if options.serve:
        with redirect_stdout(None):
            init_command(Namespace(folder=folder))
        _serve(airflow_home(), folder, options.port)
    return DONE


def _silence_steps(options: Namespace) -> None:
    """These commands run many jobs and report on them, so the log of the steps shows only on request."""
    if not options.verbose:
        logging.getLogger(PROVIDER_LOGGER).setLevel(logging.CRITICAL)


def _load_week(folder: Path) -> bool:
    """Copy the example jobs to a new folder and run them. Return whether all went as the story says."""
    shutil.copytree(_examples() / "flights", folder)
    print("New York's flights of 1 to 7 January 2013, loaded into DuckDB at 00:30 each night.")
    job = folder / "flights_daily.xml"
    upgraded = job.read_bytes()
    _remove_new_steps(job)
    as_expected, loaded_until = True, ""
    for clock, story in _RUNS.items():
        print(f"\n{clock}  {story}")
        if clock == _UPGRADE:
            job.write_bytes(upgraded)
        if clock == _OUTAGE:
            _query("DROP TABLE ops.flights")
        elif clock not in (_RELOAD, _BACKFILL):
            run_job(folder / "flights_feed.xml", clock)
        before = _flights_before(loaded_until)
        settled = run_job(job, clock, _RELOADED if clock == _RELOAD else None)
        assert settled is not None
        _print_run(settled, late=_flights_before(loaded_until) - before)
        as_expected &= settled.run.status is (Status.FAILED if clock == _OUTAGE else Status.COMPLETE)
        if settled.run.counts_as_success:
            loaded_until = max(loaded_until, clock[:10])
    return _totals_match(folder / "flights.csv") and as_expected


def _examples() -> Path:
    """A wheel carries the examples inside the package, and a checkout beside it."""
    package = Path(eltmaestro_provider.__file__).parent
    return package / "example_dags" if (package / "example_dags").is_dir() else package.parent / "example_dags"


def _remove_new_steps(job: Path) -> None:
    tree = ElementTree.parse(job)
    for steps in tree.iter("steps"):
        steps[:] = [step for step in steps if step.get("id") not in _NEW_STEPS]
    tree.write(job)


def _query(sql: str, *parameters: str) -> tuple[Any, ...]:
    with duckdb.connect(read_site().folder / "warehouse.duckdb") as connection:
        return connection.execute(sql, parameters).fetchone() or ()


def _flights_before(day: str) -> int:
    return _query("SELECT count(*) FROM dw.flights WHERE scheduled_at < CAST(? AS date)", day)[0] if day else 0


def _print_run(settled: Settled, late: int) -> None:
    for step in (step for name, step in settled.steps() if name in ("flights", "carriers")):
        if step.status is not Status.COMPLETE:
            print(f"  {step.step_id:<9} {step.status:<9} {(step.message or '').partition(': ')[2].partition('!')[0]}")
            continue
        start, end = step.output["window"]
        caught = f", {late} of them late" if late and step.step_id == "flights" else ""
        print(f"  {step.step_id:<9} {step.status:<9} [{start}, {end})  {row_count(step):>5} rows{caught}")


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
    rows = [(name, f"{expected:,}", f"{actual:,}") for name, expected, actual in compared]
    print_table([("", "source file", "warehouse"), *rows], right_aligned=(1, 2))
    matches = all(expected == actual for _, expected, actual in compared)
    print("\nThe totals match: no row lost, none loaded twice." if matches else "\nThe totals DIFFER.")
    return matches


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError):
        raise EltError(f"port {port} cannot be used", "choose another with --port") from None


def _serve(home: Path, folder: Path, port: int) -> None:
    """Run an Airflow and the designer on the loopback address until Ctrl-C.

    `airflow standalone` would listen on every address.
    """
    url, password = f"http://{_HOST}:{port}", secrets.token_urlsafe(9)
    passwords = home / "passwords.json"
    passwords.write_text(json.dumps({_USER: password}))
    settings = {
        "API__BASE_URL": url,
        "API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
        "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__PARALLELISM": "2",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
    }
    environment = os.environ | {f"AIRFLOW__{name}": value for name, value in settings.items()}
    print("\nStarting Airflow...", flush=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        log = stack.enter_context((home / "airflow.log").open("a"))

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-m", "airflow", *arguments]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
            stack.callback(_kill_group, process)
            return process

        def require(is_well: bool) -> None:
            if not is_well:
                ending = "\n".join(Path(log.name).read_text(errors="replace").splitlines()[-15:])
                raise EltError(f"Airflow stopped. Its log ends:\n{ending}")

        require(start("db", "migrate").wait() == 0)
        api_server = ("api-server", "--host", _HOST, "--port", str(port))
        services = [start(*service) for service in (api_server, ("scheduler", "--skip-serve-logs"), ("dag-processor",))]
        is_ready = False
        while True:
            require(all(service.poll() is None for service in services))
            if not is_ready and _serves_dag(url, password):
                is_ready = True
                page = f"{url}/dags/{_DAG_ID}/plugin/{TAB}"
                print(f"Open {page}\nSign in as {_USER}, with the password {password}")
                designer = stack.enter_context(DesignerServer(folder, port=0))
                print(f"To edit and run the same jobs in the designer, open {designer.address}")
                print("Ctrl-C stops both, and removes all that the demo made.", flush=True)
                open_in_browser(page)
            time.sleep(_POLL_SECONDS)


def _serves_dag(url: str, password: str) -> bool:
    with suppress(httpx.HTTPError), httpx.Client(base_url=url, trust_env=False) as client:
        signed_in = client.post("/auth/token", json={"username": _USER, "password": password}).raise_for_status()
        headers = {"Authorization": f"Bearer {signed_in.json()['access_token']}"}
        return client.get(f"/api/v2/dags/{_DAG_ID}", headers=headers).is_success
    return False


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
