"""What the page's routes answer, without a real Airflow."""

import json
import re
from urllib.parse import urlencode

import pytest

from tests.state.upgrade.site import DuckDBSite
from tests.support.world import DAILY

TEST = "<controlTest id='{}' {} abort='false'><expected>select 1</expected><actual>select {}</actual></controlTest>"


def test_a_run_with_a_failed_test_is_not_plain_green(ledgered, tab):
    ledgered.job(TEST.format("same", "", 2), name="CHILD")
    ledgered.job("<jobStep id='child' job='CHILD.xml'/>")
    ledgered.job(TEST.format("same", "group='failed'", 1), name="SOUND")
    ledgered.run()
    ledgered.run(job="SOUND")
    assert tab.text("/dags/MAIN").count("complete, test failed") == 2
    assert "bar complete warned" in tab.get("/dags/MAIN").text.partition('id="run-1"')[2].partition("</tr>")[0]
    assert "complete 1 warned 2" in tab.text("/jobs")
    assert re.findall(r"<b>(\w+)</b>", tab.get("/jobs?status=WARNED").text) == ["CHILD", "MAIN"]
    assert tab.text("/jobs").count("complete, test failed") == 2


def test_a_rename_keeps_the_trends_and_the_row_in_the_list(duck, tab):
    duck.job(TEST.format("old", "", 1), name="CHILD")
    duck.job(f"<jobStep id='call' job='CHILD.xml'/>{TEST.format('first', '', 1)}", DAILY, name="OLD")
    duck.run("2026-12-30 01:00", job="OLD")
    (duck.folder / "OLD.xml").unlink()
    steps = "<jobStep id='child' formerly='call' job='CHILD.xml'/>" + TEST.format("second", "formerly='first'", 1)
    for path, name in (
        (duck.job(steps, DAILY), "OLD"),
        (duck.job(TEST.format("new", "formerly='old'", 1), name="KID"), "CHILD"),
    ):
        path.write_text(path.read_text().replace("<jobName>", f"<jobName formerly='{name}'>").replace("CHILD.", "KID."))
    (duck.folder / "CHILD.xml").unlink()
    tab.hidden = {"OLD", "CHILD"}
    assert re.search(r"MAIN .* complete 2026-12-30 01:00 29 December", tab.text("/jobs?q=main"))
    duck.run("2026-12-31 01:00")
    assert re.findall(r"(\S+) 1 1 passed Run 1: passed, 1 Run 3", tab.text("/dags/MAIN/tests")) == [
        "child.new",
        "second",
    ]
    assert "Run 2: passed, 1 Run 4: passed" in tab.text("/dags/MAIN/tests?run=4")


def test_a_runs_reload_has_its_whole_range_and_each_table_a_bar(duck, tab):
    load = "<target id='{0}' from='rows' table='{0}' mode='window' windowColumn='stamp' {1}/>"
    rows = "<query id='rows'>select timestamp '2026-12-01' as stamp</query>"
    duck.job(rows + load.format("fresh", "") + load.format("stale", ""), DAILY)
    duck.run("2026-12-29 01:00")
    duck.job(rows + load.format("fresh", "") + load.format("stale", "enabled='false'"), DAILY)
    duck.run("2026-12-31 01:00")
    page = tab.get("/dags/MAIN").text
    assert 'data-reload="2026-12-29 00:00:00" data-end="2026-12-31 00:00:00"' in page
    tables = page.partition('id="tables"')[2].partition("</table>")[0]
    assert re.findall(r'<code>main\.(\w+)|"bar (\w+)"|(\d+ \w+ late)', tables) == [
        *(("stale", "", ""), ("", "", "2 days late"), ("", "complete", ""), ("", "gap", "")),
        *(("fresh", "", ""), ("", "complete", "")),
    ]


def test_a_dag_run_that_has_not_begun_shows_the_history(duck, tab, monkeypatch):
    monkeypatch.setattr("eltmaestro_provider.ui.access.owner_of_dag_run", lambda *_: None)
    duck.job("<sql id='a'>select 1</sql>")
    duck.run()
    assert re.search("has no run in the ledger.*History", tab.text("/dags/MAIN?dag_run=queued"))


def test_the_canvas_gets_only_what_the_readers_rights_allow(duck, tab):
    duck.job("<forEach id='each' name='$VAR_X'>select 'private'<sql>select oops</sql></forEach>", name="CHILD")
    duck.job("<jobStep id='child' job='CHILD.xml'/>")
    duck.write("MAIN.layout.json", json.dumps({"child": {"x": 5, "y": 7}}))
    revision = tab.get("/dags/MAIN/revision").json(), tab.get("/jobs/revision").json()
    duck.run(status=1)
    assert {tab.get("/dags/MAIN/revision").json(), tab.get("/jobs/revision").json()}.isdisjoint(revision)
    assert f'data-revision="{tab.get("/dags/MAIN/revision").json()}"' in tab.get("/dags/MAIN").text
    graph, step = "/dags/MAIN/graph?run=1", "/dags/MAIN/step?run=1&id=child.each"
    changes = "/dags/MAIN/changes/graph?old={0}&new={0}".format(duck.history()[0]["version"])
    assert tab.get(graph).json()["positions"] == tab.get(changes).json()["positions"] == {"child": {"x": 5, "y": 7}}
    assert "private" in tab.get(graph).text and "oops" in tab.get(step).json()["report"]["definition"]
    tab.refused = {"CODE"}
    assert tab.get(step).json()["report"]["definition"] is None
    tab.get(changes, 403)
    tab.refused = {"TASK_INSTANCE"}
    assert not re.search("private|oops", tab.get(graph).text + tab.get("/dags/MAIN").text)
    tab.get(step, 403)
    tab.refused, tab.hidden = set(), {"MAIN"}
    for path in ("/dags/CHILD/graph?run=2", "/dags/CHILD/step?run=2&id=each", "/dags/CHILD/graph?run=1"):
        tab.get(path, 404)
    tab.refused = {"RUN"}
    for path in (graph, step, changes, "/dags/MAIN/revision"):
        tab.get(path, 403)


def test_items_and_a_callers_values_need_the_right_to_the_tasks_of_the_batch(duck, tab):
    duck.sql("create table t(region text, stamp timestamp)")
    script = "insert into t select '$VAR_X', timestamp '$BATCH_START_DATA_VALIDITY_TIMESTAMP'"
    duck.job(f"<forEach id='each' name='$VAR_X'>select 'pri' || 'vate'<sql>{script}</sql></forEach>", name="CHILD")
    duck.job("<jobStep id='child' job='CHILD.xml'/>", DAILY)
    duck.run("2026-12-30")
    open_to_all = ("", "/graph?run=2", "/next")
    of_tasks = ("/step?run=2&id=each[private]", "/variables?run=2", "/tests?run=2")
    assert all("each[private]" in tab.get(f"/dags/CHILD{path}").text for path in (*open_to_all[:2], of_tasks[0]))
    for dag_id, refused in (("MAIN", "MAIN"), ("CHILD", "MAIN"), ("CHILD", "CHILD")):
        tab.refused = {f"{refused}.TASK_INSTANCE"}
        assert not any("private" in tab.get(f"/dags/{dag_id}{path}").text for path in open_to_all)
        for path in of_tasks:
            tab.get(f"/dags/{dag_id}{path}", 403)


@pytest.mark.slow
def test_the_runs_of_release_0_3_show(duck, tab):
    DuckDBSite(duck).restore()
    assert "WINDOW" in tab.text("/jobs")
    texts = []
    for job in ("WINDOW", "LOOP", "REGIONS", "FAILED", "LIVE", "SEEDED", "EASY"):
        run = re.search(r'id="canvas".*? data-run="(\d*)"|$', tab.get(f"/dags/{job}").text)[1] or ""
        query = {"run": run} if run else {}
        steps = tab.get(f"/dags/{job}/graph?{urlencode(query)}").json()["graph"]["steps"]
        for step in steps:
            steps += step["inner"]["steps"] if step["inner"] else []
            panel = tab.get(f"/dags/{job}/step?{urlencode(query | {'id': step['key']})}").json()
            texts += [statement["text"] for statement in panel["report"]["statements"]]
    assert texts and all("An earlier release recorded" in text for text in texts)
    assert "Complete through 2 January" in tab.text("/dags/WINDOW")
