"""A step without a checkpoint keeps its history when a rename with `formerly=` is reverted, or loses that attribute."""

import pytest

from tests.support.world import DAILY, END, START

OLD, NEW = ("MAIN", "old"), ("MAIN", "new")
RENAMES = {"step": NEW, "both": ("NEXT", "new")}


@pytest.fixture
def events(duck):
    duck.sql("create table e as select n as id, make_timestamp(2026, 6, n, 12, 0, 0) as ts from range(1, 9) r(n)")
    return duck


def export(step, formerly=None, path="lake/"):
    return f'<export id="{step}" {f"formerly={formerly!r}" if formerly else ""} from="q" path="{path}"/>'


def run_export(world, day, names, formerly=None, *, more="", path="lake/", status=0):
    (job, step), (old_job, old_step) = names, formerly or names
    window = f"<query id='q'>from e where ts >= '{START}' and ts &lt; '{END}'</query>"
    file = world.job(window + export(step, old_step != step and old_step, path) + more, DAILY, job)
    if old_job != job:
        file.write_text(file.read_text().replace("<jobName>", f'<jobName formerly="{old_job}">'))
    result = world.run(f"2026-06-{day:02} 01:00", status, job)
    file.unlink()
    return result


def exported(world, folder="lake"):
    return world.column(f"select id from '{folder}/*.parquet' order by id")


def read(world, names, status=0):
    load = '<target id="load" from="f" table="r" mode="append"/>'
    world.job(f'<file id="f" path="$WM{{{"::".join(names)}}}"/>{load}', name="READER")
    result = world.run(job="READER", status=status)
    return result if status else world.column("select id from r order by id")


@pytest.mark.slow
def test_a_reader_gets_each_row_once_across_the_rename_of_an_export(events):
    run_export(events, 3, OLD)
    read(events, OLD)
    run_export(events, 5, OLD)
    assert "has exported nothing yet" in read(events, NEW, status=1)
    run_export(events, 7, NEW, OLD)
    assert read(events, NEW) == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
@pytest.mark.parametrize("new", RENAMES.values(), ids=RENAMES)
def test_a_reverted_rename_repeats_no_window(events, new):
    run_export(events, 2, OLD)
    run_export(events, 3, new, OLD)
    run_export(events, 4, OLD)
    run_export(events, 5, new, OLD)
    run_export(events, 6, OLD)
    assert exported(events) == read(events, OLD) == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_reader_finds_unread_files_after_formerly_is_removed(events):
    new = RENAMES["both"]
    run_export(events, 2, OLD)
    run_export(events, 3, new, OLD)
    run_export(events, 4, new)
    assert read(events, new) == [1, 2, 3]


def test_a_command_goes_on_after_its_rename_is_reverted(duck):
    for day, names in enumerate(('id="old"', 'id="new" formerly="old"', 'id="old"'), 2):
        duck.job(f'<shell {names}>echo "{START}" >> starts.txt</shell>', DAILY)
        duck.run(f"2026-06-{day:02} 01:00")
    assert (duck.folder / "starts.txt").read_text().split()[::2] == ["1970-01-01", "2026-06-02", "2026-06-03"]


@pytest.mark.slow
def test_an_unread_file_is_not_replaced_after_a_rename_is_reverted(events):
    run_export(events, 2, NEW, OLD, path="out.csv")
    assert "no step has read" in run_export(events, 3, OLD, path="out.csv", status=1)


@pytest.mark.slow
def test_a_new_step_with_the_old_id_shares_no_later_history(events):
    run_export(events, 2, NEW, OLD)
    run_export(events, 3, NEW, more=export("old", path="other/"))
    assert exported(events, "other") == [1, 2]
    run_export(events, 4, OLD, path="other/")
    run_export(events, 5, NEW)
    assert exported(events) == read(events, NEW) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_new_job_with_the_old_name_shares_no_later_history(events):
    new = ("NEXT", "old")
    run_export(events, 2, new, OLD)
    run_export(events, 3, new)
    run_export(events, 4, OLD, path="other/")
    run_export(events, 5, new)
    assert exported(events, "other") == [1, 2, 3]
    assert read(events, new) == [1, 2, 3, 4]


def test_a_job_with_the_old_name_is_refused_while_the_renamed_one_is_there(duck):
    duck.job('<shell id="s">touch ran</shell>', DAILY)
    renamed = duck.job('<shell id="s">true</shell>', DAILY, "NEXT")
    renamed.write_text(renamed.read_text().replace("<jobName>", '<jobName formerly="MAIN">'))
    duck.run("2026-06-02 01:00", job="NEXT")
    assert "MAIN is a former name of NEXT" in duck.run("2026-06-03 01:00", status=2)
    assert not (duck.folder / "ran").exists()
