"""Rows that commit late on MariaDB, whose zone here is -07:00, and on a replica of it."""

import json
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from tests.sources.late import (
    BY_ID,
    BY_TIME,
    EACH_SECOND,
    KEYLESS,
    MERGE,
    WINDOW,
    impatient,
    loaded,
    next_second,
    once_it_waits,
)
from tests.support.mariadb import mariadb_server
from tests.support.processes import eventually
from tests.support.world import DAILY

pytestmark = pytest.mark.servers

INSERT = "insert into t () values ()"
TABLE = "create table t (id int auto_increment primary key, at timestamp(6) default current_timestamp(6))"


@pytest.fixture
def shop(duck, mariadb):
    mariadb.sql(TABLE)
    duck.setenv("AIRFLOW_CONN_SOURCE", json.dumps(mariadb.fields))
    return mariadb


@pytest.fixture
def writer(shop):
    """It has added the row 1 and not committed. The row 2 is committed."""
    with closing(shop.connect()) as connection:
        connection.query("begin")
        connection.query(INSERT)
        shop.sql(INSERT)
        yield connection


@pytest.mark.parametrize("job", [BY_ID, BY_TIME, WINDOW, KEYLESS], ids=["id", "time", "window", "keyless"])
def test_an_open_writer_is_waited_for(duck, writer, monkeypatch, job):
    duck.job(job, EACH_SECOND)
    next_second()
    once_it_waits(monkeypatch, writer.commit)
    duck.run()
    assert loaded(duck) == [1, 2]


@pytest.mark.parametrize("job", [BY_ID, BY_TIME, WINDOW], ids=["id", "time", "window"])
def test_the_position_stays_behind_a_writer_that_outlasts_the_wait(duck, writer, job):
    impatient(duck)
    duck.job(job, EACH_SECOND)
    next_second()
    duck.run()
    writer.commit()
    next_second()
    duck.run()
    assert loaded(duck) == [1, 2]


@pytest.mark.parametrize("job", [BY_ID, MERGE], ids=["id", "merge"])
def test_a_user_who_sees_no_writers_reads_an_overlap_again(duck, shop, writer, job):
    account = f"{(user := uuid.uuid4().hex)}@localhost"
    shop.sql(f"create user u{account}", f"grant select on {shop.name}.* to u{account}")
    duck.setenv("AIRFLOW_CONN_SOURCE", json.dumps(shop.fields | {"login": f"u{user}"}))
    duck.job(job, EACH_SECOND)
    next_second()
    duck.run()
    assert loaded(duck) == [2]
    writer.commit()
    next_second()
    duck.run()
    assert loaded(duck) == [1, 2]


def test_a_datetime_default_in_a_zone_behind_the_job_s_stops_a_window(duck, shop):
    shop.sql("alter table t modify at datetime default current_timestamp")
    for job in (WINDOW, KEYLESS):
        duck.job(job, DAILY)
        assert "stamps t.at in the zone -07:00, which is 7 h behind" in duck.run("2026-03-02 03:00", status=1)
    duck.job(WINDOW, DAILY + "<timezone>America/Phoenix</timezone>")
    duck.run("2026-03-02 03:00")
    duck.job(WINDOW, DAILY)
    duck.setenv("AIRFLOW_CONN_SOURCE", json.dumps(shop.fields | {"extra": {"writer_time_zone": "+00:00"}}))
    duck.run("2026-03-04 03:00")


def test_a_window_waits_for_a_replica_s_replay(duck, monkeypatch):
    with mariadb_server("--log-bin=log", "--server-id=1") as root, mariadb_server("--server-id=2") as replica:
        primary = root.new_database()
        primary.sql(TABLE)
        replica.sql(f"change master to master_host='127.0.0.1', master_port={root.port}, master_user='root'")
        replica.sql("start slave")
        eventually(lambda: replica.sql(f"select 1 from information_schema.tables where table_schema='{primary.name}'"))
        replica.sql("stop slave sql_thread")
        primary.sql(INSERT)
        next_second()
        duck.setenv("AIRFLOW_CONN_SOURCE", json.dumps(replace(replica, name=primary.name).fields))
        duck.job(KEYLESS, EACH_SECOND)
        impatient(duck)
        assert "the replica's replay has not reached" in duck.run(status=1)
        duck.setenv("AIRFLOW__ELTMAESTRO__WRITER_WAIT_SECONDS", "60")
        once_it_waits(monkeypatch, lambda: replica.sql("start slave"))
        duck.run()
        assert loaded(duck) == [1]


def test_the_readers_of_a_table_go_back_for_a_row_that_only_the_overlap_caught(duck, shop):
    account = f"{(user := uuid.uuid4().hex)}@localhost"
    shop.sql(f"create user u{account}", f"grant select on {shop.name}.* to u{account}")
    duck.setenv("AIRFLOW_CONN_SOURCE", json.dumps(shop.fields | {"login": f"u{user}"}))
    duck.job(
        MERGE + '<table id="g" name="got"/><target id="on" from="g" table="mart" mode="window" windowColumn="at"/>',
        DAILY,
    )
    for day, row in ((2, "10, '2026-03-01 12:00'"), (3, "11, '2026-03-01 23:50'")):
        shop.sql("set time_zone = '+00:00'", f"insert into t (id, at) values ({row})")
        duck.run(f"2026-03-0{day} 00:10")
    assert duck.column("select id from mart order by id") == [10, 11]
