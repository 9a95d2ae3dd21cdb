"""What every source promises."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from eltmaestro_provider.cancellation import Stopped
from eltmaestro_provider.platforms.base.refusals import DatabaseError
from eltmaestro_provider.sql.dialect import TableName
from tests.sources.reading import column, read
from tests.sources.type_tables import TYPES, make_table
from tests.support.catalog import assert_can_be_browsed

SERVERS = [pytest.param(kind, marks=pytest.mark.servers) for kind in ("mariadb", "clickhouse", "snowflake")]


@pytest.fixture(params=["sqlite", *SERVERS])
def kind(request):
    return request.param


@pytest.fixture
def database(request, kind):
    return request.getfixturevalue(kind)


@pytest.fixture
def typed(database, kind, open_source):
    make_table(database, kind)
    source = open_source(database.fields, "Europe/Berlin")
    source.begin()
    return source


def test_every_type_keeps_its_value_and_its_null(typed, kind):
    table = read(typed.stream("select * from t -- all"))
    first, second = sorted((list(row.values()) for row in table.to_pylist()), key=lambda row: row[0])
    assert first[1:] == [row[2] for row in TYPES[kind]]
    others = {row[0] for value, row in zip(second[1:], TYPES[kind], strict=True) if value is not None}
    # These ClickHouse types have no NULL, and the Snowflake emulator sends a NULL timestamp as the epoch.
    assert all(name.startswith(("Array", "Map", "Tuple", "timestamp_")) for name in others), others


@pytest.mark.parametrize("condition", ["id = 2", "id = 3"])
def test_nulls_alone_and_no_rows_have_the_same_types(typed, condition):
    assert read(typed.stream(f"select * from t where {condition}")).schema == typed.stream("select * from t").schema


def test_a_value_that_was_read_finds_its_row_as_a_literal(typed):
    outline = typed.stream("select * from t").outline
    [row] = typed.values("select * from t where id = 1")
    compared = [
        f"{typed.dialect.quote(field.name)} = {typed.literal(value, field)}"
        for field, value in zip(outline, row, strict=True)
        if type(value) in (int, float, Decimal, date, datetime, str)
        and field.type != pa.json_()
        and value != float("-inf")
    ]
    assert len(compared) > 5
    assert [
        condition for condition in compared if typed.values(f"select count(*) from t where {condition}") != [(1,)]
    ] == []


def test_the_range_of_no_rows_is_null(typed):
    assert typed.values("select count(*), min(id), max(id) FROM (select * from t) q") == [(2, 1, 2)]
    assert typed.values("select count(*), min(id), max(id) FROM (select * from t where id = 3) q") == [(0, None, None)]


def test_a_twin_reads_more_of_the_same_rows(typed):
    whole, twin = typed.stream("select * from t"), typed.twin()
    part = read(twin.stream("select q.*, 3 as chunk from (select * from t) q where id = 2", like=whole))
    twin.close()
    assert list(part.schema)[:-1] == list(whole.schema)
    assert part.columns[-1].to_pylist() == [3]


def test_odd_names_and_texts_stay_what_they_are(database, open_source):
    database.sql("create view one as select 1 as n")
    source = open_source(database.fields)
    name, text = 'Or"d`er :x 5% ?', "\\' or 1=1 -- %s :x {y} \\"
    table = read(source.stream(f"select {source.dialect.literal(text)} as {source.dialect.quote(name)} from one"))
    assert table.to_pylist() == [{name: text}]


def test_the_catalog_has_tables_and_keys_but_no_views(database, kind, open_source):
    engine = "engine = MergeTree" if kind == "clickhouse" else ""
    database.sql(
        f"create table lines_ (a int, b int, primary key (b, a)) {engine}", "create view v as select * from lines_"
    )
    source = open_source(database.fields)
    fold = source.dialect.fold
    assert source.table_names("PUBLIC" if kind == "snowflake" else database.name) == [fold("lines_")]
    key = source.primary_key(source.dialect.parse_table("lines_"))
    assert key == ([] if kind == "clickhouse" else [fold("b"), fold("a")])
    schema = "PUBLIC" if kind == "snowflake" else database.name
    assert_can_be_browsed(source, schema, [TableName(fold(name), schema) for name in ("lines_", "v")])
    assert source.default_schema() == schema
    assert ("toDate" in dict(source.functions())) is (kind == "clickhouse")


def test_a_bad_query_fails_when_it_is_described_and_the_source_goes_on(typed):
    with pytest.raises(DatabaseError, match=r"(?i)nowhere"):
        typed.stream("select * from nowhere")
    assert column(typed, "select count(*) from t") == [2]


def test_a_cancelled_source_reads_nothing(typed, cancellation):
    stream = typed.stream("select * from t")
    cancellation.cancel()
    with pytest.raises(Stopped):
        read(stream)
