"""Two steps that take the same rows into one table load each row once between them, in whatever order they run."""

import pytest

from eltmaestro_provider.state.checkpoint_writer import CheckpointWriter
from tests.rebuild.trips import IN_WINDOW, add, create, loaded, night
from tests.support.world import DAILY

CITY = '<jobVariable name="VAR_CITY">oslo</jobVariable>'
CALL = '<jobStep id="{}" job="KID.xml"><variable name="VAR_CITY">{}</variable></jobStep>'
FILES = '<file id="f" path="in/*.csv" newOnly="true"/><filter id="some" from="f">{}</filter>'
FILES += '<target id="save" from="some" table="facts" mode="append"/>'


def target(condition="true", suffix="", source="trips", more=""):
    return f"""<table id="src{suffix}" name="{source}"/>
        <query id="new{suffix}" from="src{suffix}">
        select src{suffix}.* from src{suffix} where {IN_WINDOW} and {condition}</query>
        <target id="save{suffix}" from="new{suffix}" table="facts" mode="append" {more}/>"""


def script(condition="true", suffix="", source="trips", more=""):
    insert = f"insert into facts select * from {source} where {IN_WINDOW} and {condition}"
    return f'<sql id="save{suffix}" {more}>{insert}</sql>'


@pytest.fixture
def trips(duck):
    """Trip n ends on the nth, so the run of that night is the first to miss it."""
    add(duck, *((day, "oslo", f"06-{day:02}") for day in range(1, 9)))
    create(duck, "facts")
    return duck


def run_in_turn(world, *jobs, start=2):
    for day, job in enumerate(jobs, start):
        world.run(night(day), job=job)


def test_a_child_job_may_run_alone_between_the_runs_of_its_parent(trips):
    trips.job(target("city = '$VAR_CITY'"), DAILY + CITY, "KID")
    trips.job(CALL.format("kid", "oslo"), DAILY)
    run_in_turn(trips, "MAIN", "KID", "MAIN")
    assert loaded(trips) == [1, 2, 3]


@pytest.mark.slow
def test_a_child_job_may_be_edited_while_it_runs_alone(trips):
    trips.job(CALL.format("kid", "oslo"), DAILY)
    for day, job in enumerate(("MAIN", "KID", "KID", "MAIN"), 2):
        trips.job(target(f"city = '$VAR_CITY' and trip > -{max(day, 3)}"), DAILY + CITY, "KID")
        trips.run(night(day), job=job)
    assert loaded(trips) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_job_and_its_copies_go_on_from_each_other(trips):
    for name in "ABC":
        trips.job(target(suffix=name), DAILY, name)
    run_in_turn(trips, *"ABACB")
    assert loaded(trips) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_twin_with_a_later_clock_and_a_longer_cycle_does_not_make_the_run_a_replay(trips):
    trips.job(script(), "<batchType>HOUR</batchType>")
    trips.job(script(), DAILY, "COPY")
    for now, job in (("02 02:00", "MAIN"), ("03 15:00", "COPY"), ("03 14:00", "MAIN"), ("03 16:00", "MAIN")):
        trips.run(f"2026-06-{now}", job=job)
    assert loaded(trips) == [1, 2, 3]


@pytest.mark.slow
def test_twins_that_read_one_window_at_once_commit_it_once(pg, monkeypatch):
    add(pg, (1, "oslo", "06-01"), (2, "oslo", "06-02"))
    create(pg, "facts")
    pg.job(script(), DAILY)
    pg.job(script(), DAILY, "COPY")
    pg.run(night(2))
    begin = CheckpointWriter.begin

    def after_the_copy(*arguments):
        output = pg.spawn("run", "COPY.xml", f"--now={night(3)}").communicate()[0]
        assert "COMPLETE" in output
        begin(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointWriter, "begin", after_the_copy)
        assert "meanwhile" in pg.run(night(3), status=1)
    pg.run(night(3))
    assert loaded(pg) == [1, 2]


@pytest.mark.slow
def test_a_copy_that_is_given_another_source_goes_its_own_way(trips):
    add(trips, (24, "bergen", "06-04"), table="abroad")
    trips.job(script(), DAILY)
    trips.job(script(), DAILY, "COPY")
    run_in_turn(trips, "MAIN", "COPY", "COPY")
    trips.job(script(source="abroad"), DAILY, "COPY")
    run_in_turn(trips, "COPY", "COPY", start=5)
    trips.cli("prune", "--keep=1")
    trips.run(night(7))
    assert loaded(trips) == [1, 2, 3, 4, 5, 6, 24]


@pytest.mark.slow
def test_a_copy_that_is_given_another_filter_stops_the_original_until_a_person_decides(trips):
    add(trips, (23, "bergen", "06-03"), (25, "bergen", "06-05"))
    trips.job(script("city = 'oslo'"), DAILY)
    trips.job(script("city = 'oslo'"), DAILY, "COPY")
    run_in_turn(trips, "MAIN", "COPY")
    trips.job(script("city = 'bergen'"), DAILY, "COPY")
    trips.run(night(4), job="COPY")
    assert "since it was edited" in trips.run(night(4), status=1)
    trips.job(script("city = 'oslo'", more='duplicates="allow"'), DAILY)
    trips.run(night(4))
    trips.job(script("city = 'oslo'"), DAILY)
    run_in_turn(trips, "COPY", "MAIN", "COPY", start=5)
    assert loaded(trips) == [1, 2, 3, 4, 5, 23, 25]


@pytest.mark.slow
def test_a_job_that_is_edited_to_take_the_rows_of_another_is_refused(trips):
    create(trips, "abroad")
    trips.job(script(), DAILY)
    trips.job(script(source="abroad"), DAILY, "OTHER")
    run_in_turn(trips, "OTHER", "MAIN")
    trips.job(script(), DAILY, "OTHER")
    assert "takes the same rows" in trips.run(night(4), job="OTHER", status=1)
    assert loaded(trips) == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("differs_in", ["sign", "setter"])
def test_jobs_with_the_same_constants_and_other_rows_are_no_twins(trips, differs_in):
    def steps(sign, more='duplicates="allow"'):
        if differs_in == "sign":
            return script(f"city {sign} 'oslo'", more=more)
        setter = f"<setVariable id='s' name='$VAR_CITY' type='sql'>select max(city) from trips where city {sign} 'oslo'"
        return f"{setter}</setVariable>" + script("city = '$VAR_CITY'", more=f'after="s" {more}')

    add(trips, (21, "bergen", "06-01"), (23, "bergen", "06-03"))
    trips.job(steps("="), DAILY)
    trips.job(steps("!="), DAILY, "OTHER")
    run_in_turn(trips, "MAIN", "OTHER", "MAIN", "OTHER")
    assert loaded(trips) == [1, 2, 3, 21, 23]


@pytest.mark.slow
@pytest.mark.parametrize("renamed", ["step", "job"])
def test_two_branches_of_which_one_renames_and_edits_a_load_may_run_in_turn(trips, renamed):
    for day in range(2, 7):
        if day % 2 == 0:
            trips.job(script(), DAILY)
        elif renamed == "step":
            trips.job(script("trip > 0", "_2"), DAILY)
        else:
            path = trips.job(script("trip > 0"), DAILY)
            path.write_text(path.read_text().replace("<jobName>MAIN", '<jobName formerly="MAIN">NEW'))
        trips.run(night(day))
    assert loaded(trips) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_twins_share_their_files_until_one_is_edited(duck):
    for name in ("MAIN", "COPY"):
        duck.job(FILES.format("trip > 0"), name=name)
    for day, job in enumerate(("MAIN", "COPY", "MAIN"), 1):
        duck.write(f"in/{day}.csv", f"trip\n{day}\n")
        duck.run(night(day), job=job)
    assert loaded(duck) == [1, 2, 3]
    duck.write("in/4.csv", "trip\n4\n-4\n")
    duck.job(FILES.format("0 > trip"), name="COPY")
    duck.run(night(4), job="COPY")
    assert "shares this step's record" in duck.run(night(5), status=1)


AGAIN = '<target id="again" from="new" table="facts" mode="append" {}/>'
WHOLE = '<sql id="{}" {}>insert into facts select * from trips</sql>'
DUPLICATED = {
    "a target": target() + AGAIN.format(""),
    "a chain": target() + target(suffix="_2"),
    "a script": script() + script(suffix="_2", more='after="save"'),
    "a whole table": WHOLE.format("a", "") + WHOLE.format("b", 'after="a"'),
    "a call that passes the default": CALL.format("a", "oslo") + '<jobStep id="b" job="KID.xml"/>',
}
DISTINCT = {
    "sources": target() + target(suffix="_2", source="abroad"),
    "signs": target("city = 'oslo'") + target("city != 'oslo'", "_2"),
    "variables": CALL.format("a", "oslo") + CALL.format("b", "bergen"),
    "allowed": target() + AGAIN.format('duplicates="allow"'),
    "disabled": target() + AGAIN.format('enabled="false"'),
    "notes": "".join(f"<sql id='{name}'>insert into log select count(*) from trips</sql>" for name in "ab"),
    "refilled": WHOLE.format("a", "") + '<shell id="get" after="a">./refill</shell>' + WHOLE.format("b", 'after="get"'),
    "one feed": CALL.format("a", "oslo") + CALL.format("b", "oslo"),
}


@pytest.mark.parametrize("steps", DUPLICATED.values(), ids=DUPLICATED)
def test_a_duplicated_keyless_append_is_a_fault(duck, steps):
    duck.job(target("city = '$VAR_CITY'"), DAILY + CITY, "KID")
    duck.job(steps, DAILY)
    assert "appends the same rows" in duck.faults()[0]


@pytest.mark.parametrize("steps", DISTINCT.values(), ids=DISTINCT)
def test_other_appends_to_one_table_are_no_fault(duck, steps):
    duck.job(target("city = '$VAR_CITY'"), DAILY + CITY, "KID")
    duck.job(steps, DAILY)
    duck.cli("check", "MAIN.xml")
