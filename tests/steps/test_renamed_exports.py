import pytest

from tests.support.world import DAILY, END, START


@pytest.mark.slow
def test_a_reader_gets_each_row_once_across_the_rename_of_an_export(duck):
    def write(step_id, formerly=""):
        window = f"<query id='q'>from e where ts >= '{START}' and ts &lt; '{END}'</query>"
        duck.job(f'{window}<export id="{step_id}" {formerly} from="q" path="lake/"/>', DAILY)
        load = '<target id="load" from="f" table="r" mode="append"/>'
        duck.job(f'<file id="f" path="$WM{{MAIN::{step_id}}}"/>{load}', name="READER")

    duck.sql("create table e as select n as id, make_timestamp(2026, 6, n, 12, 0, 0) as ts from range(1, 9) r(n)")
    write("old")
    duck.run("2026-06-03 01:00")
    duck.run(job="READER")
    duck.run("2026-06-05 01:00")
    write("new", 'formerly="old"')
    assert "has exported nothing yet" in duck.run(job="READER", status=1)
    duck.run("2026-06-07 01:00")
    duck.run(job="READER")
    assert duck.column("select id from r order by id") == [1, 2, 3, 4, 5, 6]
