"""What fails in the first task under a real scheduler, and how the history and the page show it."""

import html
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from tests.support.airflow import Airflow, patiently
from tests.support.world import DAILY

pytestmark = pytest.mark.scheduler

ONE = '<sql id="s">select 1</sql>'
# The first task imports a job's notifiers to check them, so this one ends each of its tries without an error.
FATAL_MODULE = "import os, signal\nos.kill(os.getpid(), signal.SIGKILL)\n"


def write_job(airflow, name, steps=ONE, head=""):
    identity = f"<jobName>{name}</jobName><jobType>POSTGRES</jobType><platformID>warehouse</platformID>"
    (airflow.dags / f"{name}.xml").write_text(f"<job>{identity}{head}<steps>{steps}</steps></job>")


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, postgres):
    settings = {
        "CORE__PARALLELISM": "2",
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "20",
        "DAG_PROCESSOR__STALE_DAG_THRESHOLD": "1",
        "SCHEDULER__PARSING_CLEANUP_INTERVAL": "2",
    }
    site = Airflow(tmp_path_factory.mktemp("status"), postgres, {f"AIRFLOW__{k}": v for k, v in settings.items()})
    for folder in (site.dags, site.home / "config"):
        folder.mkdir()
    (site.home / "config/fatal.py").write_text(FATAL_MODULE)
    write_job(site, "MENDED", '<sql id="s" connection="added_later">select 1</sql>')
    write_job(site, "DYING", head='<alert notifier="fatal.Notifier" on="success"/>')
    write_job(site, "NIGHTLY", head=f'{DAILY}<schedule cycle="true"/>')
    write_job(site, "SPOILT")
    write_job(site, "MISSPELT", '<sequel id="s"/>')
    site.eltmaestro("init")
    with site.running(triggerer=False):
        yield site


def page(airflow, path):
    """Its text, without markup."""
    response = airflow.api.get(f"{airflow.url}/eltmaestro/{path}")
    assert response.is_success, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def test_a_refused_run_is_failed_until_it_is_mended_and_cleared(airflow):
    run = airflow.trigger("MENDED")
    assert run.wait() == "failed"
    [failed] = airflow.history("MENDED")
    assert (failed["status"], "added_later" in failed["error"]) == ("FAILED", True)
    assert "MENDED" in page(airflow, "jobs?status=FAILED")
    for path in ("dags/MENDED", f"dags/MENDED?dag_run={quote(run.run_id)}"):
        assert f"Run {failed['run']} failed" in (text := page(airflow, path))
        assert "added_later" in text
    for section in ("variables", "tests", "next", "changes", "step"):
        page(airflow, f"dags/MENDED/{section}?id=s&run={failed['run']}")
    airflow.add_connection("added_later", airflow.warehouse)
    assert run.clear().wait() == "success"
    assert [run["status"] for run in airflow.history("MENDED")] == ["COMPLETE"]


def test_a_first_task_that_dies_is_a_failed_run(airflow):
    run = airflow.trigger("DYING")
    assert run.wait() == "failed"
    assert run.tasks()["_end"] == "upstream_failed"
    [failed] = patiently(lambda: airflow.history("DYING"), "the failed run")
    assert (failed["status"], "its worker dies" in failed["error"]) == ("FAILED", True)


def test_a_backfills_conf_is_used_by_a_new_run_and_refused_by_an_old_one(airflow):
    airflow.set_paused("NIGHTLY", False)
    [old] = patiently(lambda: airflow.runs("NIGHTLY"))
    assert old.wait() == "success"
    last = datetime.fromisoformat(airflow.call("GET", old.path)["logical_date"]).astimezone(UTC)
    dates = {"from_date": str(last - timedelta(days=1)), "to_date": str(last)}
    conf = {"RELOAD_FROM": "2020-01-01"}
    airflow.call("POST", "/backfills", dag_id="NIGHTLY", reprocess_behavior="completed", dag_run_conf=conf, **dates)
    assert [run.wait() for run in airflow.runs("NIGHTLY")] == ["failed", "success"]
    first, *later = airflow.history("NIGHTLY")
    reloaded, refused = sorted(later, key=lambda run: run["status"])
    assert (first["status"], first["counts"], reloaded["window"][0]) == ("COMPLETE", True, "2020-01-01 00:00:00")
    assert "differs in RELOAD_FROM" in refused["error"]
    assert "differs in RELOAD_FROM" in page(airflow, f"dags/NIGHTLY?dag_run={quote(old.run_id)}")
    assert old.clear("s").wait() == "failed"


def test_a_broken_job_stays_in_the_jobs_list(airflow):
    airflow.set_paused("SPOILT", True)
    (airflow.dags / "SPOILT.xml").write_text("<job><jobName>SPOILT</jobName><steps>")
    patiently(lambda: airflow.call("GET", "/dags/SPOILT")["is_stale"], "a stale DAG")
    text = patiently(lambda: "SPOILT" in (text := page(airflow, "jobs?status=BROKEN")) and text, "the broken job")
    assert re.search(
        r"MISSPELT broken \S+MISSPELT.xml:1: unknown step <sequel>.* SPOILT broken \S+SPOILT.xml:1: ", text
    )
    assert "NIGHTLY" not in text
