from datetime import datetime
from decimal import Decimal

import pytest

pytestmark = pytest.mark.servers


def load(path, attributes=""):
    return f'<file id="f" path="{path}"/><target id="load" from="f" table="$S.t" mode="merge" keys="id" {attributes}/>'


def test_columns_and_the_sorting_key_take_their_first_types_and_widen(trial):
    trial.zone = "Asia/Tokyo"
    for rows in (
        "",
        "1,10,2026-01-01,\n",
        "2,10.5,2026-01-01,\n",
        "3,1,2026-01-01,9\n",
        "3.5,1,2026-01-02 03:00:00,\n",
    ):
        (trial.folder / "a.csv").write_text(f"id,price,day,n\n{rows}")
        trial.run(load("a.csv"))
    day = datetime(2026, 1, 1)
    last = (Decimal("3.5"), 1, datetime(2026, 1, 2, 3), None)
    trial.expect("t", "id price day n", (1, 10, day, None), (2, Decimal("10.5"), day, None), (3, 1, day, 9), last)
    (trial.folder / "a.csv").write_text("id,n\n4,007\n")
    trial.fails(load("a.csv"), "'007' does not fit column n")


def test_a_json_string_stays_one_in_a_text_column(trial):
    for row in ('{"id":1,"x":[1]}', '{"id":2,"x":"12"}'):
        (trial.folder / "a.jsonl").write_text(row)
        trial.run(load("a.jsonl"))
    trial.expect("t", "x", ("[1]",), ('"12"',))


def test_a_null_array_is_empty_in_our_table_and_refused_by_any_other(trial, db):
    for rows in ([(1, [1]), (2, None)], [(3, [2]), (4, None)], [(5, None)]):
        trial.file("a", "id tags", *rows)
        trial.run(load("a.parquet"))
    assert sorted(trial.rows("t", "id tags")) == [(1, [1]), (2, []), (3, [2]), (4, []), (5, [])]
    with trial.session() as session:
        session.execute(f"create table {db.name}.own as {db.name}.t")
    trial.file("a", "id tags", (1, [1]), (2, None))
    trial.fails(load("a.parquet").replace("$S.t", "$S.own"), "NULL does not fit column tags")
