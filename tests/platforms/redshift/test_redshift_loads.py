import json
import re
from datetime import date, time
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.catalog import assert_reads_postgres_catalog
from tests.support.s3 import KEY_ID, SECRET_KEY
from tests.support.warehouses import aim_at_redshift

pytestmark = pytest.mark.servers
LOAD = '<file id="f" path="in.parquet"/><target id="load" from="f" table="t" mode="append" {}/>'
EXAMPLE = Path(__file__).parents[3] / "example_dags/redshift/orders_to_redshift.xml"


def load(world, attributes="", status=0, **columns):
    pq.write_table(pa.table(columns), world.folder / "in.parquet")
    world.job(LOAD.format(attributes))
    return world.run(status=status)


@pytest.fixture
def shop(redshift, postgres):
    redshift.setenv("AIRFLOW_CONN_POSTGRES_DEFAULT", url := postgres.new_database())
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def test_the_example_runs(redshift, shop):
    shop.execute("""create schema shop; create table shop.orders as
        select g as id, 100 as cents, date '2026-01-01' + g % 2 as ordered_at, timestamp '2026-01-03' as updated_at
        from generate_series(1, 5) as g""")
    redshift.setenv("AIRFLOW_CONN_REDSHIFT_DEFAULT", json.dumps(redshift.server.connection("redshift", ssl=False)))
    redshift.write("MAIN.xml", EXAMPLE.read_text().replace("your-staging-bucket", redshift.server.bucket))
    redshift.run()
    shop.execute("update shop.orders set cents = 1, updated_at = '2026-01-04' where id = 2")
    redshift.run()
    assert redshift.sql("select orders, cents from dw.order_days order by order_date") == [(2, 101), (3, 300)]


def test_chunks_are_loaded_and_open_numbers_get_room(redshift, shop):
    shop.execute("create table t as select g as id, g / 4.0::float8::numeric as n from generate_series(1, 9) as g")
    redshift.job("""<table id="s" name="t" connection="postgres_default"><partition column="id" size="4"/></table>
        <target id="load" from="s" table="t" mode="overwrite"/>""")
    redshift.run()
    shop.execute("insert into t values (10, 123456789012.0000001)")
    redshift.run()
    assert redshift.sql("select count(*), sum(n) from t") == [(10, Decimal("123456789023.2500001"))]


def test_many_parts_go_in_one_copy_without_keys_and_leave_nothing(redshift, moto):
    aim_at_redshift(redshift, redshift.server, moto, SCHEMALOADERPARTSIZEBYTES=1)
    for number in range(3):
        pq.write_table(pa.table({"id": [number]}), redshift.folder / f"in{number}.parquet")
    redshift.job(LOAD.format("").replace("in.parquet", "in?.parquet"))
    sent = redshift.run().text + "\n".join(redshift.server.statements)
    assert redshift.column("select id from t order by 1") == [0, 1, 2]
    assert sum(sql.startswith("COPY") for sql in redshift.server.statements) == 1
    assert KEY_ID not in sent
    assert SECRET_KEY not in sent
    assert redshift.staged() == []


def test_a_failed_copy_removes_its_files_and_a_killed_trys_but_no_other_steps(redshift, moto):
    load(redshift, id=[1])
    [start] = re.findall(r"s3://[^/]+/(.*/stage_\w{16}_)", "\n".join(redshift.server.statements))
    other = re.sub(r"stage_\w{16}_", "stage_another_", start) + "try/0.parquet"
    for key in (f"{start}killed/0.parquet", other):
        moto.client.put_object(Bucket=redshift.server.bucket, Key=key, Body=b"x")
    aim_at_redshift(redshift, redshift.server, moto, AWS_IAM_ROLE="no role")
    load(redshift, status=1, id=[2])
    assert [item["Key"] for item in redshift.staged()] == [other]
    assert redshift.column("select id from t") == [1]


def test_a_missing_bucket_is_named(redshift, moto):
    aim_at_redshift(redshift, redshift.server, moto, AWS_BUCKET="")
    assert "$AWS_BUCKET is not set" in load(redshift, status=1, id=[1])


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["é" * 32_768]),
        pa.array(["a\0b"]),
        pa.array([2**31 - 1], pa.date32()),
        pa.array([1], pa.timestamp("ns")),
        pa.array([Decimal(10**39)], pa.decimal256(50, 0)),
    ],
    ids=["long", "nul", "infinity", "nanosecond", "wide"],
)
def test_what_redshift_cannot_hold_is_refused(redshift, values):
    assert "column odd holds a value" in load(redshift, status=1, odd=values)
    assert redshift.staged() == redshift.tables() == []


def test_lengths_are_bytes_and_nothing_is_cut(redshift):
    redshift.sql("create table t (v varchar(4))")
    assert "does not fit column v" in load(redshift, status=1, v=["ééé"])
    load(redshift, v=["éé"])
    redshift.job("""<table id="s" name="t"/>
        <function id="f" from="s"><column name="v" type="varchar(2)">v</column></function>
        <target id="load" from="f" table="t" mode="append"/>""")
    assert "too long for 2 bytes" in redshift.run(status=1)
    assert redshift.column("select v from t") == ["éé"]


def test_a_text_column_is_widened_outside_the_transaction(redshift):
    redshift.sql("create table t (v varchar(1))")
    load(redshift, 'widen="true"', v=["long"])
    assert redshift.column("select v from t") == ["long"]


def test_your_own_columns_take_json_times_flags_and_floats(redshift):
    redshift.sql("create table t (doc jsonb, noon time, flag bool, price float8, whole numeric(38,0))")
    row = {"doc": ['{"a": [1]}'], "noon": [time(12, 0, 0, 1)], "flag": ["Yes"], "price": ["0.10"]}
    load(redshift, **row, whole=[f"{10**30}.00"])
    assert redshift.sql("select * from t") == [({"a": [1]}, time(12, 0, 0, 1), True, 0.1, 10**30)]
    assert "column whole" in load(redshift, status=1, **row, whole=[f"{10**30}.01"])
    assert "column flag" in load(redshift, status=1, **row | {"flag": ["maybe"]})


def test_a_large_result_comes_through_a_cursor_with_its_values_whole(redshift):
    redshift.sql(r"""create table t as select g as id, 1234567890123456789012345678901234.5678::numeric(38,4) as n,
        date '1400-01-01' as d, '\xff00'::bytea as b, '[1]'::jsonb as j, 'a'::char(3) as c
        from generate_series(1, 2500) as g""")
    redshift.write(
        "MAIN.xml",
        """<job><jobName>MAIN</jobName><jobType>DUCKDB</jobType><steps>
        <table id="s" name="T" connection="warehouse"/><export id="out" from="s" path="out.parquet"/></steps></job>""",
    )
    redshift.run()
    rows = pq.read_table(redshift.folder / "out.parquet").to_pylist()
    assert sorted(row.pop("id") for row in rows) == list(range(1, 2501))
    number = Decimal("1234567890123456789012345678901234.5678")
    assert rows[0] == {"n": number, "d": date(1400, 1, 1), "b": b"\xff\0", "j": "[1]", "c": "a"}
    assert sum(sql.startswith("FETCH") for sql in redshift.server.statements) == 4


def test_truncate_cannot_split_a_scripts_transaction(redshift):
    redshift.sql("create table t as select 1 as id")
    redshift.job('<sql id="s">/* empty it */ truncate t; insert into t values (2)</sql>')
    assert "TRUNCATE would commit" in redshift.run(status=1)
    redshift.job('<sql id="s" transaction="false">truncate t; insert into t values (2)</sql>')
    redshift.run()
    assert redshift.column("select id from t") == [2]


@pytest.mark.parametrize("transaction", ["true", "false"])
def test_a_timeout_cancels_the_query(redshift, transaction):
    redshift.job(f'<sql id="s" timeout="1s" transaction="{transaction}">select pg_sleep(60)</sql>')
    assert "ran past its timeout" in redshift.run(status=1)
    assert not redshift.sql("select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = current_catalog")


def test_comments_tag_columns_and_the_mask_key_is_in_no_statement(redshift):
    redshift.sql("create table s (id int primary key, who varchar(9)); comment on column s.who is 'PII'")
    redshift.sql("insert into s values (1, 'ann')")
    redshift.setenv("AIRFLOW__ELTMAESTRO__MASK_KEY", key := "pepper-0123456789-0123456789-0123456789")
    redshift.job('<table id="s" name="s"/><mask id="m" from="s"/><target id="l" from="m" table="t" mode="append"/>')
    redshift.cli("check", "--connect", "MAIN.xml")
    redshift.cli("preview", "MAIN.xml", "s")
    redshift.run()
    assert redshift.sql("select id, length(who) from t") == [(1, 64)]
    assert key not in "".join(redshift.server.statements)


@pytest.mark.parametrize(
    "sql",
    [
        "select 1 is distinct from 2",
        "select lag(1, 1, 0) over (order by 1)",
        "select first_value(1) over (order by 1)",
        "delete from t as a where a.id = 1",
        "select string_agg('a', ',')",
    ],
)
def test_the_stand_in_refuses_what_only_postgresql_has(redshift, sql):
    redshift.job(f'<sql id="s">{sql}</sql>')
    assert "not supported" in redshift.run(status=1)


def test_a_lost_connection_fails_the_step_and_changes_nothing(redshift):
    redshift.sql("create table t (id int)")
    redshift.job('<sql id="s">insert into t values (1); select pg_terminate_backend(pg_backend_pid())</sql>')
    assert "MAIN.xml:4" in redshift.run(status=1)
    assert redshift.sql("select * from t") == []


def test_views_are_found_and_names_resolved(redshift):
    assert_reads_postgres_catalog(redshift, redshift.sql)


def test_a_pivots_average_of_integers_keeps_its_fraction(redshift):
    redshift.sql("create table s as select 1 as k, 'a'::varchar(1) as label, v from generate_series(1, 2) as v")
    pivot = '<pivot id="p" from="s" keys="k" on="label" value="v" aggregate="avg"/>'
    redshift.job(f'<table id="s" name="s"/>{pivot}<target id="load" from="p" table="t" mode="overwrite"/>')
    redshift.run()
    assert redshift.sql("select a from t") == [(1.5,)]
