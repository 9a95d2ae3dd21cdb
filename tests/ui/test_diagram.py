"""The diagram of a run or of an edit, and the report on one of its steps."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, replace

import pytest
import sqlalchemy as sa

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import open_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.loader import load_job
from eltmaestro_provider.job.snapshot import Snapshot
from eltmaestro_provider.state.ledger import tables
from eltmaestro_provider.state.ledger.records import Status, StepRecord
from eltmaestro_provider.ui.diagram import diagram_of, diagram_of_changes
from eltmaestro_provider.ui.step_report import logged_task, step_report
from tests.support.reports import by_key, drawn, last_call, report


def states(steps):
    return {key: step.state for key, step in steps.items()}


def arrows(diagram):
    return {(arrow.source, arrow.target, arrow.kind) for arrow in diagram.arrows}


def test_a_job_without_a_run_has_its_children_its_inferred_order_and_whole_names(duck):
    long = "load_the_orders_of_all_the_shops_in_the_northern_region"
    duck.job("<sql id='a'>select 1</sql><sql id='b' after='a' enabled='false'>select 1</sql>", name="CHILD")
    path = duck.job(
        f"""<query id="rows" label="Some rows">select 1 as n</query>
        <target id="{long}" from="rows" table="t" mode="overwrite"/>
        <sql id="read">insert into u select * from t</sql>
        <jobStep id="child" job="CHILD.xml" onFailure="read"/>"""
    )
    job = load_job(path, read_site())
    diagram = diagram_of(job)
    assert json.loads(json.dumps(asdict(diagram)))["steps"][0] == {
        "key": "rows",
        "name": "Some rows",
        "tag": "query",
        "subject": "",
        "icon": job.steps[0].icon,
        "group": job.steps[0].palette_group,
        "gives_rows": True,
        "state": "idle",
        "result": f"compiled into {long}",
        "tasks": [long],
        "change": None,
        "inner": None,
    }
    assert arrows(diagram) == {("rows", long, "rows"), (long, "read", "inferred"), ("read", "child", "failure")}
    steps = by_key(diagram)
    assert (steps[long].subject, steps["child.b"].state) == ("t", "disabled")
    assert arrows(steps["child"].inner) == {("child.a", "child.b", "after")}
    assert f">{long}</text>" in duck.cli("graph", "MAIN.xml").out
    before = step_report(None, job, None, "child.a", with_definition=True)
    assert (before.state, before.task, before.definition) == ("idle", None, '<sql id="a">select 1</sql>')
    for unknown in ("", "nothing", "child.nothing", "read.a", "read[1]", "child.", "[", "\0"):
        with pytest.raises(EltError, match="MAIN has no step"):
            step_report(None, job, None, unknown, with_definition=False)


def test_only_the_step_that_has_the_fault_is_red(duck):
    duck.job(
        """<query id="rows">select 'x' as n</query>
        <query id="cast" from="rows">
          select n::int as n from rows
        </query>
        <target id="load" from="cast" table="t" mode="overwrite"/>
        <target id="fine" from="rows" table="u" mode="overwrite"/>
        <file id="missing" path="missing.csv"/>
        <target id="copy" from="missing" table="v" mode="overwrite"/>
        <query id="nulls">select null::int as n</query>
        <target id="tested" from="nulls" table="w" mode="overwrite">
          <test type="notNull" columns="n"/>
        </target>"""
    )
    duck.run(status=1)
    steps = drawn(duck)
    assert [key for key, state in states(steps).items() if state == "failed"] == ["cast", "missing", "tested"]
    assert [steps[key].state for key in ("rows", "load", "copy", "nulls")] == ["complete", "idle", "idle", "idle"]
    assert (steps["cast"].result, steps["load"].result) == ("compiled into load", "failed in cast")
    cast, shared = report(duck, "cast"), report(duck, "rows", "fine")
    assert (cast.state, cast.task, cast.tasks) == ("failed", "load", []) and "Could not convert" in cast.message
    assert [(task.key, task.state) for task in shared.tasks] == [("load", "failed"), ("fine", "complete")]
    assert (shared.task, shared.message, [column.name for column in shared.columns]) == ("fine", "1 inserted", ["n"])
    assert [(test.passed, test.detail) for test in report(duck, "tested").tests] == [(False, "1 failing row")]


def test_a_failed_test_or_a_quarantine_warns_even_through_a_folded_child(duck):
    duck.job(
        """<controlTest id="same" abort="false"><expected>select 1</expected><actual>select 2</actual></controlTest>
        <query id="rows">select unnest([1, 2, 3]) as n</query>
        <target id="load" from="rows" table="t" mode="overwrite"><test quarantine="odd">n = 2</test></target>""",
        name="CHILD",
    )
    off = "<sql id='off' enabled='$VAR_ON'>select 1</sql>"
    duck.job(f"<jobStep id='child' job='CHILD.xml'/>{off}", "<jobVariable name='VAR_ON'>false</jobVariable>")
    duck.run()
    steps = drawn(duck)
    warned = dict.fromkeys(("child", "child.same", "child.load"), "warned")
    assert states(steps) == warned | {"child.rows": "complete", "off": "disabled"}
    assert steps["child"].result.startswith("1 row · 1 test failed · 2 quarantined · ")
    assert steps["child.same"].result.startswith("1 test failed · ")
    same = report(duck, "child.same")
    assert [tuple(asdict(test).values()) for test in same.tests] == [("same", "failed", False, "expected 1, actual 2")]
    assert 'class="box warned"' in duck.cli("graph", "MAIN.xml", "--run=last").out


def test_a_child_that_repeats_shows_its_latest_run_and_its_callers_log(duck):
    duck.job("<forEach id='each' name='N'>select 1<shell>test -e f || ! touch f</shell></forEach>", name="CHILD")
    duck.job("<jobStep id='child' job='CHILD.xml' until='complete'/>")
    duck.run()
    assert states(drawn(duck)) == dict.fromkeys(("child", "child.each", "child.each[1]"), "complete")
    assert [(run.id, run.state) for run in report(duck, "child").child_runs] == [(2, "failed"), (3, "complete")]
    with last_call(duck) as (ledger, call):
        assert logged_task(ledger, call, "child.each[1]", None) == (call.run.owner, ("child",), None, 1)


def test_an_item_has_the_log_of_the_task_and_the_try_that_ran_it(duck):
    duck.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", "2")
    duck.job(
        """<forEach id="each" name="N" retries="1" retryDelay="0s">
          select unnest(['z', 'a.b[0]', 'z', 'bad'])<shell>test "$N" != bad</shell>
        </forEach>"""
    )
    duck.run(status=1)
    loop = drawn(duck)["each"]
    assert loop.result.startswith("failed · 1 of 4 items failed")
    assert [item.name for item in loop.inner.steps] == ["bad", "z", "a.b[0]", "z"]
    with last_call(duck) as (ledger, call):
        logs = {item.key: logged_task(ledger, call, item.key, None)[2:] for item in loop.inner.steps}
        assert logs == {"each[z]": (0, 1), "each[a.b[0]]": (1, 1), "each[z]#2": (0, 1), "each[bad]": (1, 2)}
        assert logged_task(ledger, call, "each", "each[bad]")[1:] == (("each",), 1, 2)
        assert logged_task(ledger, call, "each", None)[1:] == (("each",), None, None)
    assert report(duck, "each[a.b[0]]").state == "complete"
    assert "status 1" in report(duck, "each", "each[bad]").message


def test_a_large_loop_lists_its_urgent_items_and_none_runs_once_its_process_is_gone(duck):
    duck.job("<forEach id='each' name='N'>select 0<sql>select $N</sql></forEach>")
    duck.run()
    with open_ledger(read_site()).write() as ledger:
        run, loop = ledger.reopen_run(ledger.run(1)), ledger.step(1, "each")
        items = {"items": list(map(str, range(1000)))}
        ledger.record_step(run, replace(loop, status=Status.RUNNING, output=items, ended_at=None))
        ledger.record_step(run, StepRecord("each[999]", Status.RUNNING))
    with last_call(duck) as (ledger, call):
        queries = []
        sa.event.listen(ledger.connection, "before_execute", lambda *arguments: queries.append(arguments))
        [each] = diagram_of(call.job, ledger, call.run).steps
    assert (each.result, len(each.inner.steps), len(queries)) == ("running · 1 of 1,000 items done", 200, 1)
    assert (each.inner.steps[0].name, each.inner.steps[0].state) == ("999", "running")
    with subprocess.Popen(["true"]) as ended, open_ledger(read_site()).write() as ledger:
        ended.wait()
        worker = loop.worker.replace(f" {os.getpid()} ", f" {ended.pid} ")
        ledger.connection.execute(tables.steps.update().values(worker=worker))
    assert {drawn(duck)[key].state for key in ("each", "each[999]")} == {"terminated"}


def version(steps, **others):
    files = {"main.xml": f"<job><steps>{steps}</steps></job>"} | {n.replace("_", "."): t for n, t in others.items()}
    return Snapshot("main.xml", {name: text.encode() for name, text in files.items()})


def test_changes_are_drawn_from_the_xml_even_of_a_job_with_faults():
    calls = "<jobStep id='{}' job='child.xml' {}/><jobStep id='again' job='child.xml'/><sql id='file' file='a.sql'/>"
    old = version(
        "<table id='rows' name='t'/><filter id='gone' from='rows'/><target id='load' from='gone'/>"
        "<sql id='same' pool='p' after='load'>select 1</sql>" + calls.format("child", ""),
        child_xml="<job><steps><sql id='x'/><sql id='y' after='x'/></steps></job>",
        a_sql="select 1",
    )
    new = version(
        "<table id='orders' formerly='rows' name='t'/><target id='load' from='orders nothing load'/>"
        "<sql after='load' id='same' pool='p'>\n select 1 </sql><odd id='new'/><odd id='new'/><sql/>"
        + calls.format("renamed", "formerly='child'"),
        child_xml="<job><steps><sql id='x'/><jobStep id='back' job='main.xml'/></steps></job>",
        a_sql="select 2",
    )
    diagram = diagram_of_changes(old, new)
    inside = {"": "changed", ".x": None, ".back": "added", ".y": "removed"}
    assert {key: step.change for key, step in by_key(diagram).items()} == {
        **dict.fromkeys(("orders", "load", "file"), "changed"),
        "same": None,
        "new": "added",
        "gone": "removed",
        **{caller + key: change for caller in ("renamed", "again") for key, change in inside.items()},
    }
    rows = {("orders", "load"), ("orders", "gone"), ("gone", "load")}
    assert arrows(diagram) == {("load", "same", "after"), *((*ends, "rows") for ends in rows)}
    assert not any(step.change for step in by_key(diagram_of_changes(new, new)).values())
    malformed = Snapshot("main.xml", {**new.contents, "child.xml": b"<job"})
    again = by_key(diagram_of_changes(new, malformed))["again"]
    assert (again.change, again.inner) == ("changed", None)


def test_children_that_double_at_each_level_are_unfolded_only_so_far(monkeypatch):
    monkeypatch.setattr("eltmaestro_provider.ui.diagram._Comparer._steps_left", 100)
    twice = "<jobStep id='a' job='j{0}.xml'/><jobStep id='b' job='j{0}.xml'/>"
    children = {f"j{n}_xml": f"<job><steps>{twice.format(n + 1)}</steps></job>" for n in range(30)}
    job = version(twice.format(0), **children)
    assert len(by_key(diagram_of_changes(job, job))) == 100


@pytest.mark.slow
def test_reports_need_no_airflow():
    modules = ", ".join(f"eltmaestro_provider.ui.{name}" for name in ("step_report", "svg", "past_runs"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'airflow' not in sys.modules"], check=True)
