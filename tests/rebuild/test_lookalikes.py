"""Two steps that only look alike must not skip each other's rows, and twins must survive whatever befalls one."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from eltmaestro_provider.job.loader import load_job
from eltmaestro_provider.job.site import Site
from eltmaestro_provider.job.tables.table_graph import TableGraph
from eltmaestro_provider.job.tables.task_roles import run_graph
from eltmaestro_provider.job.tables.task_tree import tasks_of
from eltmaestro_provider.state.feed import Feed
from tests.rebuild.test_twins import CALL, CITY, run_in_turn, script, target
from tests.rebuild.trips import IN_WINDOW, add, create, loaded, night
from tests.support.world import DAILY

ALLOW = 'duplicates="allow"'
APPEND = '<target id="save" from="some" table="facts" mode="append" {}/>'
NEW_FILES = '<file id="some" path="in/*.csv" newOnly="true" {}/>' + APPEND


@pytest.fixture
def trips(duck):
    """Oslo's trip n and Bergen's trip 20 + n end on the nth."""
    add(
        duck,
        *((day + more, city, f"06-{day:02}") for day in range(1, 7) for more, city in ((0, "oslo"), (20, "bergen"))),
    )
    create(duck, "facts")
    return duck


def by_command(world, city, more):
    world.sql(f"create or replace table {city} as from trips where city = '{city}'")
    world.write(f"{city}/city.txt", city)
    setter = '<setVariable id="s" name="$VAR_CITY" type="shell">cat city.txt</setVariable>'
    return setter + script(source="$VAR_CITY", more=f'after="s" {more}')


def by_file(world, city, more):
    (world.folder / city).mkdir(exist_ok=True)
    world.sql(f"copy (from trips where city = '{city}') to '{city}/trips.parquet'")
    some = f'<file id="f" path="trips.parquet"/><filter id="some" from="f">{IN_WINDOW}</filter>'
    return some + APPEND.format(more)


def by_view(world, city, more):
    view = f"<sql id='v'>create or replace view some_trips as select * from trips where city = '{city}'</sql>"
    return view + script(source="some_trips", more=f'after="v" {more}')


def by_jinja(world, city, more):
    world.write(f"{city}/save.sql", f"insert into facts select * from trips where city = '{{{{ '{city}' }}}}' and ")
    with (world.folder / city / "save.sql").open("a") as file:
        file.write(IN_WINDOW.replace("&lt;", "<"))
    return f'<sql id="save" file="save.sql" jinja="true" {more}/>'


def by_script_file(world, city, more):
    condition = f"city {'=' if city == 'oslo' else '!='} 'oslo' and {IN_WINDOW.replace('&lt;', '<')}"
    world.write(f"{city}/save.sql", f"insert into facts select * from trips where {condition}")
    return f'<sql id="save" file="save.sql" {more}/>'


def by_job_name(world, city, more):
    return script("city = '$JOB_NAME'", more=more)


def by_job_id(world, city, more):
    return script("trip // 20 + 1 = $JOB_ID", more=more)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [by_command, by_file, by_view, by_jinja, by_script_file, by_job_name, by_job_id])
def test_a_job_that_may_take_other_rows_is_refused_once_and_then_goes_its_own_way(trips, steps):
    def run(day, city, more="", status=0):
        trips.job(steps(trips, city, more), DAILY, city, city)
        return trips.run(night(day), status, f"{city}/{city}")

    run(2, "oslo")
    assert "nothing shows" in run(2, "bergen", status=1)
    run(2, "bergen", ALLOW)
    run(3, "oslo")
    run(3, "bergen")
    assert loaded(trips) == [1, 2, 21, 22]


@pytest.mark.slow
def test_new_files_of_one_name_in_two_folders_are_loaded_once_each(duck):
    def run(city, trip, more="", status=0):
        duck.write(f"{city}/in/{trip % 20}.csv", f"trip\n{trip}\n")
        duck.job(NEW_FILES.format("", more), name=city, folder=city)
        return duck.run(None, status, f"{city}/{city}")

    run("oslo", 1)
    assert "nothing shows" in run("bergen", 21, status=1)
    run("bergen", 21, ALLOW)
    run("oslo", 2)
    run("bergen", 22)
    assert loaded(duck) == [1, 2, 21, 22]


@pytest.mark.parametrize("new_only", ["true", "false"])
def test_child_jobs_in_two_folders_are_no_duplicates(duck, new_only):
    for city in ("oslo", "bergen"):
        duck.write(f"{city}/in/1.csv", "trip\n1\n")
        duck.job(NEW_FILES.format("", "").replace("true", new_only), name=city, folder=city)
    duck.job('<jobStep id="a" job="oslo/oslo.xml"/><jobStep id="b" job="bergen/bergen.xml"/>')
    duck.cli("check", "MAIN.xml")


def test_a_job_that_is_renamed_and_touched_does_not_load_its_files_again(duck):
    duck.write("in/1.csv", "trip\n1\n")
    duck.job(NEW_FILES.format("", ""))
    duck.run()
    duck.job(NEW_FILES.format('stableFor="0"', ""), name="NEXT")
    assert "formerly=" in duck.run(status=1, job="NEXT")
    assert loaded(duck) == [1]


@pytest.mark.slow
def test_a_twin_that_is_behind_takes_no_checkpoint_back(trips):
    trips.job(target("city = 'oslo'"), DAILY)
    trips.job(target("city = 'oslo'", more='keys="trip"'), DAILY, "KEYED")
    for day, job in ((2, "MAIN"), (2, "KEYED"), (5, "MAIN"), (3, "KEYED"), (6, "MAIN")):
        trips.run(night(day), job=job)
    assert loaded(trips) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_twin_that_read_another_source_for_a_while_is_not_followed_over_the_gap(trips):
    create(trips, "abroad")
    trips.job(script(), DAILY)
    trips.run(night(2))
    for day, source in enumerate(("trips", "abroad", "trips"), 2):
        trips.job(script(source=source), DAILY, "COPY")
        trips.run(night(day), job="COPY")
    assert "another source" in trips.run(night(5), status=1)


@pytest.mark.slow
def test_a_child_job_goes_on_from_a_call_that_has_since_been_given_another_value(trips):
    trips.job(script("city = '$VAR_CITY'"), DAILY + CITY, "KID")
    trips.job(CALL.format("kid", "oslo"), DAILY)
    run_in_turn(trips, "KID", "MAIN")
    trips.job(CALL.format("kid", "bergen"), DAILY)
    run_in_turn(trips, "MAIN", "KID", start=4)
    assert loaded(trips) == [1, 2, 3, 4, 23]


@pytest.mark.slow
def test_twins_survive_a_past_clock_a_failure_and_an_emptied_table(trips):
    for name in ("MAIN", "COPY"):
        trips.job(script("city = 'oslo'"), DAILY, name)
    trips.run(night(4))
    trips.run(night(2), job="COPY")
    trips.run(night(5), 2, "COPY", RELOAD_FROM="2026-06-01")
    trips.sql("alter table trips rename to away")
    trips.run(night(5), 1, "COPY")
    trips.sql("alter table away rename to trips")
    trips.run(night(5))
    assert loaded(trips) == [1, 2, 3, 4]
    trips.sql("delete from facts")
    run_in_turn(trips, "COPY", "MAIN", start=6)
    assert loaded(trips) == [1, 2, 3, 4, 5, 6]


DELTA = '<table id="some" name="trips"/>' + APPEND.format('keys="trip" deltaColumn="ended"')
MARK = f"""<setVariable id="top" name="$VAR_TOP" type="sql">select max(trip) from trips</setVariable>
    <query id="some" after="top">select * from trips where trip > $JOB_HIGH_WATERMARK_VALUE</query>
    {APPEND.format('keys="trip"')}<watermark id="mark" after="save" high="$VAR_TOP" initial="0"/>"""
STAGED = """<file id="f" path="in/*.csv" newOnly="true"/><target id="fill" from="f" table="stage" mode="overwrite"/>
    <sql id="save" after="fill">insert into facts (trip) select trip from stage</sql>"""


@pytest.mark.slow
@pytest.mark.parametrize("steps", [DELTA, MARK, STAGED], ids=["delta", "watermark", "stage of files"])
def test_copies_that_use_no_window_load_each_row_once(duck, steps):
    create(duck, "facts")
    for day, job in enumerate(("MAIN", "COPY", "MAIN", "COPY"), 1):
        add(duck, (day, "oslo", f"06-{day:02}"))
        duck.write(f"in/{day}.csv", f"trip\n{day}\n")
        duck.job(steps, DAILY, job)
        duck.run(night(day + 1), job=job)
    assert loaded(duck) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_parent_goes_on_from_a_checkpoint_that_its_child_wrote_without_a_fingerprint(trips, monkeypatch):
    trips.job(script("city = '$VAR_CITY'"), DAILY + CITY, "KID")
    trips.job(CALL.format("kid", "oslo"), DAILY)
    with monkeypatch.context() as patch:
        new = Feed.new_checkpoint
        patch.setattr(Feed, "new_checkpoint", lambda *given: replace(new(*given), steps_digest="", values_digest=""))
        run_in_turn(trips, "MAIN", "KID")
    trips.run(night(4))
    assert loaded(trips) == [1, 2, 3]


SECRETS = {
    "site": script("city != '$DB_PASSWORD'"),
    "typed": script("city != 'host=db password={0}'"),
    "used as one": script("city != 'host=db password=$VAR_X'"),
    "of the site, used as one": script("city != 'host=db password=$DW'"),
    "set": "<setVariable id='s' name='$VAR_PASSWORD'>{0}</setVariable>"
    + script("city != '$VAR_PASSWORD'", more='after="s"'),
}


@pytest.mark.parametrize("steps", SECRETS.values(), ids=SECRETS)
def test_no_stored_digest_depends_on_a_secret(duck, steps):
    def node(secret):
        env = duck.write(".env_integrator", f"export DB_PASSWORD={secret}1\nexport DW={secret}2\n")
        path = duck.job(steps.format(f"{secret}3"), f'<jobVariable name="VAR_X">{secret}4</jobVariable>')
        job = load_job(path, Site(duck.folder, duck.folder, env, ZoneInfo("UTC")))
        return run_graph(TableGraph(tasks_of(job))).node(("save",))

    first = node("Tr0ub4dor")
    assert first.values_digest and first == node("c0rrectH0rse")
