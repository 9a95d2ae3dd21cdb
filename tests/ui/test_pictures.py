"""The diagram's layout, the timeline, and what steps leave for the page."""

from datetime import UTC, datetime
from itertools import chain, combinations

from hypothesis import given
from hypothesis import strategies as st

from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.ui.run_timeline import TimelineContext, timeline
from eltmaestro_provider.ui.svg import lay_out
from eltmaestro_provider.windows.names import VALIDITY
from tests.support.world import DAILY, START


@given(st.lists(st.lists(st.integers(0, 50), max_size=3), min_size=1, max_size=25))
def test_no_boxes_overlap_and_every_arrow_points_right(choices):
    inputs = {str(n): [str(other % n) for other in others if n] for n, others in enumerate(choices)}
    layout = lay_out(inputs)
    places = layout.places
    assert places.keys() == inputs.keys()
    assert all(places[other].column < places[name].column for name in inputs for other in inputs[name])
    assert all(a.column != b.column or abs(a.row - b.row) > 0.99 for a, b in combinations(places.values(), 2))
    for lane in chain(*layout.lanes.values()):
        assert all(box.column != lane.column or abs(box.row - lane.row) > 0.6 for box in places.values())


def told(**setting):
    site = read_site()
    with read_ledger(site) as ledger:
        runs = ledger.latest_runs(ledger.job_ids(["MAIN"]), 30)
    drawn = timeline(runs, VALIDITY, TimelineContext(cycles=site.cycles, **setting))
    lines = [
        (line.span.start.day, line.span.end.day, line.run.status if line.run else "gap", *line.kinds)
        for line in reversed(drawn.lines)
    ]
    return lines, [(span.start.day, span.end.day) for span in drawn.missing]


def test_the_timeline_tells_failures_gaps_overrides_and_backfills_apart(duck):
    duck.job(
        "<sql id='a'>select 1 + $VAR_N</sql>",
        f"{DAILY}<jobVariable name='VAR_N'>1</jobVariable>",
    )
    duck.run("2026-03-02 01:00")
    duck.run("2026-03-03 01:00")
    duck.run("2026-03-06 01:00")
    duck.run("2026-03-04 01:00")
    duck.run("2026-03-06 02:00", RELOAD_FROM="2026-03-02", RELOAD_TO="2026-03-03")
    duck.run("2026-03-07 01:00", status=1, VAR_N="oops")
    lines, missing = told()
    assert lines == [
        (1, 2, "COMPLETE"),
        (2, 3, "COMPLETE"),
        (3, 5, "gap"),
        (3, 6, "COMPLETE"),
        (3, 4, "COMPLETE", "backfill"),
        (2, 3, "COMPLETE", "reload"),
        (6, 7, "FAILED", "override"),
    ]
    assert missing == [(6, 7)]
    assert told(due_by=datetime(2026, 3, 8, 1, tzinfo=UTC))[0] == lines
    overdue, missing = told(due_by=datetime(2026, 3, 10, 12, tzinfo=UTC))
    assert (overdue[-1], missing) == ((7, 10, "gap"), [(6, 10)])
    assert (3, 5, "gap") not in told(pruned_through=datetime(2026, 3, 5, tzinfo=UTC))[0]


def test_a_job_that_a_followed_one_holds_back_has_no_gap(duck):
    duck.job("<sql id='a'>select 1</sql>", DAILY, name="FIRST")
    duck.job("<sql id='a'>select 1</sql>", f"{DAILY}<follows job='FIRST'/>")
    for day in range(2, 6):
        if day in (2, 5):
            duck.run(f"2026-03-0{day} 00:30", job="FIRST")
        duck.run(f"2026-03-0{day} 01:00")
    assert told()[0] == [(1, 2, "COMPLETE"), (2, 2, "COMPLETE"), (2, 2, "COMPLETE"), (2, 5, "COMPLETE")]


def test_a_version_that_comes_back_is_compared_with_the_one_that_it_replaced(duck):
    for number in (1, 2, 1):
        duck.job(f"<sql id='a'>select {number}</sql>")
        duck.run()
    one, two, _ = (run["version"] for run in duck.history())
    with read_ledger(read_site()) as ledger:
        changes = [ledger.latest_change(ledger.job_ids(["MAIN"]), up_to) for up_to in (1, 2, None)]
    assert changes == [("", one), (one, two), (two, one)]


def test_a_job_shows_only_those_runs_of_a_child_that_lie_within_its_own(duck):
    from eltmaestro_provider.ui.access import Subject, VisibleRuns
    from eltmaestro_provider.ui.metadata import JobDag

    duck.job("<sql id='a'>select 1</sql>", name="CHILD")
    duck.job("<jobStep id='child' job='CHILD.xml'/>")
    for job in ("MAIN", "CHILD", "MAIN"):
        duck.run(job=job)
    with read_ledger(site := read_site()) as whole:
        ledger = VisibleRuns(whole.connection, set())
        main, child = (
            Subject(JobDag(name, "", duck.folder / "gone.py", False, "", None, ()), None, site, ledger)
            for name in ("MAIN", "CHILD")
        )
        assert [run.id for run in main.runs_up_to(main.run(5), 20)] == [5, 2]
        assert [run.id for run in child.runs_up_to(child.run(5), 20)] == [5, 3, 2]
        assert child.job.caller and not child.job_alone.caller


def test_a_run_is_hidden_with_the_top_job_of_its_batch(ledgered):
    from eltmaestro_provider.ui.access import VisibleRuns

    ledgered.job("<watermark id='mark' high='x'/>", name="LEAF")
    ledgered.job("<jobStep id='leaf' job='LEAF.xml'/>", name="MIDDLE")
    ledgered.job("<jobStep id='middle' job='MIDDLE.xml'/>", name="TOP")
    for job in ("MIDDLE", "TOP"):
        ledgered.run(job=job)
    with read_ledger(read_site()) as whole:
        leaf = whole.job_ids(["LEAF"])
        for hidden, shown in (({"TOP"}, [2]), ({"MIDDLE"}, [5]), ({"LEAF"}, [5, 2]), ({"TOP", "MIDDLE"}, [])):
            ledger = VisibleRuns(whole.connection, hidden)
            assert [run.id for run in ledger.latest_runs(leaf, 9)] == shown
            assert [change.run_id for change in ledger.mark_changes(leaf, 9)] == shown
            assert [number for number in (5, 2) if ledger.find_run(number)] == shown
            assert ("LEAF" in ledger.last_statuses()) == bool(ledger.latest_begun(leaf)) == bool(shown)


def test_a_task_leaves_its_statements_variables_and_columns(world):
    world.setenv("AIRFLOW_VAR_API_TOKEN", "t0ps3cret")
    world.write("in.csv", "n\n1\n")
    head = f"{DAILY}<jobVariable name='VAR_A'>7</jobVariable><jobVariable name='VAR_B'>8</jobVariable>"
    world.job("<sql id='old'>select 1</sql>", head)
    world.run("2026-03-02")
    world.job(
        f"""<file id="rows" path="in.csv"/>
        <query id="more" from="rows">
          select n, $VAR_A + $VAR_B as m, length('$var.API_TOKEN{START}') as l from rows
        </query>
        <target id="load" from="more" table="t" mode="overwrite"/>""",
        head,
    )
    world.run("2026-03-03", VAR_B=9)
    with read_ledger(read_site()) as ledger:
        evidence, shapes = ledger.execution_log(2, "load"), ledger.step_columns(ledger.run(2).version, "load")[0]
    executed = "".join(statement.text for statement in evidence.statements)
    assert "7 + 9 as m, length('${var.API_TOKEN}1970-01-01 00:00:00')" in executed
    assert evidence.variables == [
        (START[1:], "1970-01-01 00:00:00", "step scope"),
        ("VAR_A", "7", "MAIN.xml:2"),
        ("VAR_B", "9", "the trigger"),
        ("var.API_TOKEN", None, "Airflow"),
    ]
    assert {step: [name for name, _ in columns] for step, columns in shapes.items()} == {
        "rows": ["n"],
        "more": ["n", "m", "l"],
        "load": ["n", "m", "l"],
    }
