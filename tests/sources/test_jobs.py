"""Whole jobs, from each source into each platform."""

import json
from datetime import datetime

import pytest

from tests.sources.type_tables import JSON, TYPES, make_table

KINDS = ["sqlite", *(pytest.param(kind, marks=pytest.mark.servers) for kind in ("mariadb", "clickhouse", "snowflake"))]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def shop(request, kind, world):
    database = request.getfixturevalue(kind)
    world.setenv("AIRFLOW_CONN_SHOP", json.dumps(database.fields))
    return database


def test_each_type_lands_as_the_manual_says(world, shop, kind):
    make_table(shop, kind)
    world.job('<table id="t" name="t" connection="shop"/><target id="load" from="t" table="got" mode="overwrite"/>')
    world.run()
    stored = world.column(
        "select data_type from information_schema.columns where table_name = 'got' order by ordinal_position"
    )
    assert [name.partition("(")[0] for name in stored[1:]] == [
        row[3][world.platform == "DUCKDB"] for row in TYPES[kind]
    ]
    for number, (_, _, value, fate) in enumerate(TYPES[kind]):
        read_as, expected = f"c{number}", value
        if fate == JSON:
            read_as = f"cast(c{number} as text)"
        elif isinstance(value, datetime) and value.tzinfo:
            read_as, expected = f"c{number} at time zone 'UTC'", value.replace(tzinfo=None)
        elif isinstance(value, float):
            read_as = f"cast(c{number} as double precision)"
        assert world.column(f"select {read_as} from got where id = 1") == [expected]


@pytest.mark.parametrize("world", ["POSTGRES"], indirect=True)
def test_a_delta_and_partitions_take_each_row_once(world, shop, kind):
    engine = "engine = MergeTree order by id" if kind == "clickhouse" else ""
    shop.sql(f"create table t (id int, version int) {engine}", "insert into t values (1, 1), (2, 2), (9, 2)")
    world.job("""
        <table id="t" name="t" connection="shop"><partition column="id" size="4" parallel="2"/></table>
        <target id="load" from="t" table="got" mode="merge" keys="id" deltaColumn="version"/>""")
    world.run()
    shop.sql("insert into t values (3, 3), (4, -2000), (5, 0)")
    world.run()
    # A source that does not show its open writers is read again from some way below the highest value.
    assert world.column("select id from got order by id") == ([1, 2, 3, 9] if kind == "mariadb" else [1, 2, 3, 5, 9])


@pytest.mark.parametrize("world", ["DUCKDB"], indirect=True)
def test_a_schema_is_replicated(world, shop, kind):
    engine = "engine = MergeTree" if kind == "clickhouse" else ""
    shop.sql(f"create table t (id int, n int, primary key (id)) {engine}", "insert into t values (1, 1)")
    schema = "public" if kind == "snowflake" else shop.name
    world.job(f'<replicate id="copy" connection="shop" schema="{schema}" into="raw"/>')
    world.run()
    shop.sql("insert into t values (2, 2)")
    world.run()
    assert world.sql("select id, n from raw.t order by id") == [(1, 1), (2, 2)]
