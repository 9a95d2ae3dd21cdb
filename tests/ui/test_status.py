"""No command or page claims more than the checkpoints."""

import json
import re

import pytest

from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.state.loaded_through import job_progress
from eltmaestro_provider.ui.run_timeline import TimelineContext, timeline
from eltmaestro_provider.windows.names import VALIDITY
from tests.rebuild.trips import BY_WINDOW, add, night
from tests.support.world import DAILY

SOURCE = "<query id='rows'>select * from trips where city like '$CITY'</query>"
HEAD = f"{DAILY}<jobVariable name='CITY'>%</jobVariable>"
DAY_10 = "2026-06-10 00:00:00"


def load(attributes=""):
    return f'{SOURCE}<target id="save" from="rows" table="facts" keys="trip" {BY_WINDOW} {attributes}/>'


def listed(world):
    return {entry["job"]: entry for entry in json.loads(world.cli("list", ".", "--json").out)}


@pytest.fixture
def pages(tab):
    """The timeline, and the overview as HTML."""

    def overview():
        with read_ledger(read_site()) as ledger:
            progress, runs = job_progress(ledger, ["MAIN"]), ledger.latest_runs(ledger.job_ids(["MAIN"]), 30)
        return timeline(runs, VALIDITY, TimelineContext(loaded_through=progress.through)), tab.get("/dags/MAIN").text

    return overview


def test_a_run_is_behind_after_one_region_a_disabled_load_and_a_dropped_table(duck, pages):
    add(duck, (1, "oslo", "06-09"), (2, "rome", "06-10"))
    duck.job(load(), HEAD)
    assert "behind" not in duck.run(night(10))
    printed = duck.run(night(11), CITY="oslo").out
    assert re.search(rf"main.facts +warehouse +{DAY_10} +save\nRun 2 COMPLETE, behind: .*until {DAY_10}", printed)
    entry = listed(duck)["MAIN"]
    assert (entry["status"], entry["behind"], entry["tables"][0]["loaded_until"]) == ("COMPLETE", True, DAY_10)
    drawn, html = pages()
    assert [(span.start.day, span.end.day) for span in drawn.missing] == [(10, 11)]
    assert html.count("complete, behind") == 2 and "main.facts" in html

    duck.sql("drop table facts")
    duck.job(load('enabled="false"'), HEAD)
    assert "nothing yet" in duck.run(night(12)).out
    assert [(run["behind"], run["loaded_until"]) for run in duck.history()] == [
        (False, DAY_10),
        (True, DAY_10),
        (True, None),
    ]
    assert "MAIN is behind:" in duck.cli("list", ".").out
    assert pages()[0].loaded == []


def test_each_call_of_a_child_answers_for_its_own_tables(duck):
    add(duck, (1, "oslo", "06-09"))
    duck.job(load().replace('table="facts"', 'table="$INTO"'), name="CHILD")
    call = '<jobStep id="{0}" job="CHILD.xml" {1}><variable name="INTO">{0}</variable></jobStep>'
    duck.job(call.format("a", "") + call.format("b", 'after="a"'), HEAD)
    duck.run(night(10))
    assert [run["behind"] for run in duck.history("CHILD")] == [False, False]


@pytest.mark.parametrize("until", ["", 'until="complete" repeat="2" interval="0.001s"'])
def test_a_failed_call_that_a_switch_handles_leaves_the_run_behind(duck, until):
    add(duck, (1, "oslo", "06-09"))
    duck.job(load(), name="CHILD")
    handler = '<switch id="outcome" after="call"/><sql id="note" onFailure="outcome">select 1</sql>'
    duck.job(f'<jobStep id="call" job="CHILD.xml" {until}/>{handler}', HEAD)
    duck.run(night(10))
    duck.sql("drop table trips")
    assert "COMPLETE, behind" in duck.run(night(11)).out
    entries = listed(duck)
    assert entries["MAIN"]["loaded_until"] == entries["CHILD"]["loaded_until"] == DAY_10
