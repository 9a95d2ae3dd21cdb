import json
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from xml.sax.saxutils import quoteattr

import duckdb
import pytest

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.designer import catalog
from eltmaestro_provider.hooks import browsing, connections
from eltmaestro_provider.hooks.platform import PlatformHook
from eltmaestro_provider.platforms.registry import all_platforms, platform_named
from eltmaestro_provider.project.generating.markup import quoted


@pytest.fixture
def ask(designer_in, tmp_path):
    client = designer_in(tmp_path)

    def post(route, status=200, connection="warehouse", **body):
        response = client.post(f"catalog/{route}", json={"connection": connection, **body})
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["message"]

    return post


def functions(answer):
    return {each["name"]: each["detail"] for each in answer["functions"]}


def test_connections_are_listed_without_their_secrets(duck, ask):
    duck.setenv("AIRFLOW_CONN_SHOP", "postgres://ann:hunter2secret@127.0.0.1:1/shop")
    duck.setenv("AIRFLOW_CONN_PLUM", "postgres://ann@127.0.0.1:1/shop?platform=GREENPLUM")
    duck.setenv("AIRFLOW_CONN_OLD", "mysql://ann@127.0.0.1:1/shop")
    duck.setenv("AIRFLOW_CONN_LITE", "sqlite:///lite.db")
    duck.setenv("AIRFLOW_CONN_MAIL", "smtp://127.0.0.1")
    duck.setenv("AIRFLOW_CONN_BROKEN", "{hunter2secret")
    duck.job('<table id="a" name="t" connection="Shop"/><table id="b" name="t" connection="absent"/>')
    duck.write("unfinished.xml", "<job><steps")
    assert [tuple(each.values()) for each in ask("connections")] == [
        (None, "duckdb", "DUCKDB", True),
        ("broken", "", None, True),
        ("lite", "sqlite", None, True),
        ("mail", "smtp", None, False),
        ("old", "mysql", None, True),
        ("plum", "postgres", "GREENPLUM", True),
        ("Shop", "postgres", "POSTGRES", True),
        ("warehouse", "duckdb", "DUCKDB", True),
    ]
    message = ask("schemas", 409, "broken")
    assert "not valid JSON" in message and "hunter2" not in message
    assert not duck.home.exists()


def test_a_secrets_backend_is_asked_for_the_connections_that_jobs_name(duck, ask, monkeypatch):
    kept, usual = connections.Connection(conn_id="vaulted", conn_type="postgres"), connections.BaseHook.get_connection
    monkeypatch.setattr(connections.BaseHook, "get_connection", lambda name: kept if name == "vaulted" else usual(name))
    assert [each["id"] for each in ask("connections")] == [None, "warehouse"]
    duck.job('<copyFile id="c" path="a" to="b" toConnection="vaulted"/>', folder="deep/down")
    assert [each["id"] for each in ask("connections")] == [None, "vaulted", "warehouse"]


@pytest.mark.slow
def test_airflows_database_is_read_but_neither_created_nor_migrated(duck):
    script = """if True:
        from pathlib import Path
        from airflow import settings
        from airflow.models.connection import Connection
        from airflow.utils.session import create_session
        from eltmaestro_provider.hooks.airflow_internals import use_metadata_db
        from eltmaestro_provider.hooks.browsing import known_connections
        from eltmaestro_provider.hooks.settings import read_site

        def listed():
            use_metadata_db()
            return [(each.id, each.platform) for each in known_connections(read_site(), ["absent"])[1:]]

        file = Path(settings.engine.url.database)
        assert listed() == [("warehouse", "DUCKDB")] and not file.exists()
        file.touch()
        assert listed() == [("warehouse", "DUCKDB")]
        for table in (*(key.column.table for key in Connection.__table__.foreign_keys), Connection.__table__):
            table.create(settings.engine)
        with create_session() as session:
            session.add(Connection("kept", "postgres", extra='{"platform": "GREENPLUM"}'))
        assert listed() == [("kept", "GREENPLUM"), ("warehouse", "DUCKDB")], listed()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_schemas_tables_and_columns(world, ask):
    world.sql("""
        create schema "Art"; create schema zoo; create schema _eltmaestro;
        create table zoo.lions (id integer, "Born On" date); create view zoo."Apes" as select 1 as one""")
    assert ask("schemas") == ["main" if world.platform == "DUCKDB" else "public", "Art", "zoo"]
    assert [each["name"] for each in ask("tables", schema="zoo")] == ["Apes", "lions"]
    assert ask("tables", schema="it's {absent}") == []
    found = [(each["name"], each["type"].lower()) for each in ask("columns", table="zoo.lions")]
    assert found == [("id", "integer"), ("Born On", "date")]
    assert "tigers" in ask("columns", 409, table="zoo.tigers")
    assert "not a table name" in ask("columns", 409, table="")
    assert "only a run" in ask("columns", 409, table="zoo.t_$BATCH_ID")


def test_a_written_name_reads_its_table(world, ask):
    names = ["Mixed", "a b", "a.b", 'it\'s "so"', "V$SESSION", "t$JOB_NAME_old", "$1 ${x} \\$Y", "select", " é<&> "]
    world.sql('create schema "My.$S"')
    world.sql(";".join(f'create table "My.$S".{quoted(name)} as select {n} as c{n}' for n, name in enumerate(names)))
    written = {each["name"]: each["written"] for each in ask("tables", schema="My.$S")}
    assert ask("columns", table=written[names[5]])[0]["name"] == "c5"
    steps = "".join(f'<table id="t{n}" name={quoteattr(written[name])}/>' for n, name in enumerate(names))
    ids = [f"t{n}" for n in range(len(names))]
    steps += f'<query id="q" from="{" ".join(ids)}">select * from {", ".join(ids)}</query>'
    world.job(f'{steps}<target id="load" from="q" table="seen" mode="overwrite"/>')
    world.run()
    assert world.sql("select * from seen") == [tuple(range(len(names)))]


def test_a_duckdb_schema_may_have_the_name_of_its_file(duck, ask):
    duck.sql("create schema first.first; create table first.first.t (id integer)")
    [table] = ask("tables", schema="first")
    assert ask("columns", table=table["written"]) == [{"name": "id", "type": "INTEGER"}]


def test_a_database_that_is_only_a_source_is_browsed_too(duck, ask):
    with closing(sqlite3.connect(duck.folder / "lite.db")) as lite:
        lite.executescript('create table "A b" (id integer, anything); create view v as select 1 as one')
    duck.setenv("AIRFLOW_CONN_LITE", json.dumps({"conn_type": "sqlite", "host": str(duck.folder / "lite.db")}))
    assert ask("schemas", connection="lite") == ["main"]
    assert [each["written"] for each in ask("tables", connection="lite", schema="main")] == ['main."A b"', "main.v"]
    found = ask("columns", connection="lite", table='main."A b"')
    assert found == [{"name": "id", "type": "INTEGER"}, {"name": "anything", "type": ""}]


def test_looking_creates_no_file_and_keeps_none_open(duck, ask):
    assert ask("schemas", connection=None) == ["main"] and ask("tables", connection=None, schema="main") == []
    assert "strftime" in functions(ask("words", connection=None, platform="DUCKDB"))
    assert "there is no DuckDB file" in ask("schemas", 409)
    assert not duck.home.exists() and not Path(duck.warehouse).exists()
    (file := duck.home / "eltmaestro/warehouse.duckdb").parent.mkdir(parents=True)
    for name in ("a", "b"):
        with duckdb.connect(file) as writer:  # This fails while the file is open for reading.
            writer.execute(f"create table {name} (id integer)")
        assert ask("tables", connection=None, schema="main")[-1]["written"] == f"main.{name}"


@pytest.mark.parametrize("only_looks", [True, False])
def test_a_duckdb_file_is_shared_with_a_preview_but_not_with_a_writer(duck, ask, monkeypatch, only_looks):
    monkeypatch.setattr(browsing, "LOCK_SECONDS", 0.05)
    duck.sql("select 1")
    hook = PlatformHook()
    with closing(hook.open("warehouse", platform_named("DUCKDB"), hook.site.zone, Cancellation(), only_looks)):
        if only_looks:
            assert ask("schemas") == ["main"]
        else:
            assert "try again when the run" in ask("schemas", 409)
            assert "coalesce" in functions(ask("words", platform="DUCKDB"))


def test_a_silent_server_is_given_up_on(duck, ask, monkeypatch):
    monkeypatch.setattr(browsing, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(catalog, "WORDS_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        duck.setenv("AIRFLOW_CONN_WAREHOUSE", f"postgres://ann:hunter2secret@127.0.0.1:{silent.getsockname()[1]}/db")
        assert "'warehouse' did not answer within 0.2 s" in ask("schemas", 409)
        assert "coalesce" in functions(ask("words", platform="POSTGRES"))
    for thread in threading.enumerate():
        if thread.name == browsing.THREAD_NAME:
            thread.join(10)
    monkeypatch.setattr(browsing, "ANSWER_SECONDS", 10)
    message = ask("schemas", 409)
    assert "refused" in message and "hunter2" not in message


def test_functions_come_from_the_databases_catalog(world, ask):
    is_duckdb = world.platform == "DUCKDB"
    world.sql(
        "create macro net(x) as x" if is_duckdb else "create function net(x int) returns int language sql as 'select 1'"
    )
    answer = ask("words", platform=world.platform)
    found = functions(answer)
    assert found["net"] == ("(x)" if is_duckdb else "(x integer) -> integer")
    assert {"coalesce", "date_trunc", "string_agg", "regexp_replace", "length", "md5", "now", "ntile"} <= found.keys()
    assert not found.keys() & {"int4pl", "textin", "btint4cmp", "duckdb_tables", "icu_collate_de", "collate_de", "+"}
    assert (answer["quotes"], answer["folds"]) == ('""', None if is_duckdb else "lower")
    assert "select" in answer["reserved"]


def test_every_platform_has_words_without_a_connection(duck, ask):
    answers = {code: ask("words", connection="absent", platform=code) for code in all_platforms()}
    assert all("sum" in functions(each) and len(each["quotes"]) == 2 for each in answers.values())
    assert (answers["SNOWFLAKE"]["folds"], answers["SPARKSQL"]["quotes"]) == ("upper", "``")
    assert "iff" in functions(answers["SNOWFLAKE"]) and "iff" not in functions(answers["POSTGRES"])
    duck.sql("select 1")
    assert ask("words", platform="SNOWFLAKE") == answers["SNOWFLAKE"]  # The connection leads to another platform.
    assert "unknown platform" in ask("words", 409, platform="nonsense")
