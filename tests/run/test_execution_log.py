"""The ledger lists the statements that a task sent, and marks the one that failed."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import open_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.platforms.base.session import Session
from eltmaestro_provider.platforms.base.statement_log import MAX_CHARACTERS, Recorder, StatementLog
from eltmaestro_provider.run.tasks.execution_log import ExecutionLogWriter
from eltmaestro_provider.secrets.masking import Secrets
from eltmaestro_provider.sql.lexer import SqlSyntax
from eltmaestro_provider.sql.literals import KnownValues
from eltmaestro_provider.state.ledger import tables
from tests.support.reports import report
from tests.support.world import DAILY


def executed(world, key):
    return [(statement.text, statement.failed) for statement in report(world, key).statements]


def verbs(world, key):
    return [text.split()[0].upper() + "!" * failed for text, failed in executed(world, key)]


def test_a_script_lists_its_statements_up_to_the_one_that_failed(duck):
    duck.job(
        """<sql id="script" retries="1" retryDelay="0s">
          select 7; select nothing; create table t(n int); insert into t values (1)
        </sql>
        <sql id="fine">create table u(n int); insert into u values (12)</sql>"""
    )
    duck.run(status=1)
    assert executed(duck, "script") == [("select 7", False), ("select nothing", True)]
    assert executed(duck, "fine") == [("create table u(n int)", False), ("insert into u values (12)", False)]


def test_a_load_lists_no_delete_that_it_did_not_run(duck):
    duck.sql("create table src as select 1 as n, timestamp '2026-03-01 10:00' as ts")
    duck.job(
        """<table id="rows" name="src"/>
        <target id="load" from="rows" table="t" mode="window" windowColumn="ts"><test>n > 0</test></target>""",
        DAILY,
    )
    duck.run("2026-03-02")
    duck.sql("insert into src values (-1, '2026-03-02 10:00')")
    duck.run("2026-03-03", status=1)
    assert set(verbs(duck, "load")) == {"CREATE"}
    duck.sql("update src set n = 2")
    duck.run("2026-03-03")
    assert [verb for verb in verbs(duck, "load") if verb != "CREATE"] == ["DELETE", "INSERT"]
    assert "'2026-03-02 00:00:00'" in executed(duck, "load")[-2][0]


def test_the_failed_statement_may_be_a_lookup_a_checkpoint_or_an_extract(duck):
    duck.sql("create table t(n int check (n > 0))")
    duck.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "duckdb", "host": duck.warehouse}))
    duck.job(
        """<query id="typo">select nothing</query><target id="described" from="typo" table="a" mode="overwrite"/>
        <query id="low">select -5 as n</query><target id="refused" from="low" table="t" mode="overwrite"/>
        <query id="far" connection="shop">select ('x' || range)::int as n from range(2)</query>
        <target id="copied" from="far" table="b" mode="overwrite"/>"""
    )
    duck.run(status=1)
    assert verbs(duck, "described") == ["DESCRIBE!"]
    assert verbs(duck, "refused")[-1] == "INSERT!"
    [failed] = [text for text, has_failed in executed(duck, "copied") if has_failed]
    assert "('x' || range)::int" in failed
    duck.sql("create schema own; create view own.checkpoints as select 1 as n")
    duck.job(
        "<sql id='a'>insert into t values (1)</sql>", "<jobVariable name='SYSTEM_BOOKKEEPING_SCHEMA'>own</jobVariable>"
    )
    duck.run(status=1)
    assert "checkpoints" in executed(duck, "a")[-1][0] and verbs(duck, "a")[-1].endswith("!")


def test_commands_loops_and_easy_sql_list_their_own(duck):
    duck.write(
        "etl.sql",
        """-- target=variables
select 'hid' || 'den' as word
-- target=temp.words
select '${word}' as word, 'plain' as other
-- target=check.same
select 1 as actual, nothing as expected from words
-- target=action.never
create table never(n int)""",
    )
    duck.job(
        """<forEach id="each" name="N">select 5<shell>exit $N</shell></forEach>
        <easySql id="script" file="etl.sql"/>"""
    )
    duck.run(status=1)
    assert executed(duck, "each") == [("select 5", False)]
    [command] = report(duck, "each[5]").statements
    assert (command.language, command.failed) == ("shell", True) and "exit" in command.text
    assert verbs(duck, "script") == ["SELECT", "CREATE", "SELECT!"]
    assert "select '***' as word, 'plain' as other" in executed(duck, "script")[1][0]


@pytest.mark.slow
def test_the_bounds_of_chunks_and_the_mask_key_stay_out_of_the_ledger(world):
    world.setenv("AIRFLOW__ELTMAESTRO__MASK_KEY", "k3y-of-the-mask-0123456789-0123456789")
    world.sql("create table people as select 987654000 + n as ssn, 'zq' || n as mail from generate_series(1, 4) g(n)")
    shop = world.warehouse if world.server else json.dumps({"conn_type": "duckdb", "host": world.warehouse})
    world.setenv("AIRFLOW_CONN_SHOP", shop)
    world.job(
        """<table id="a" connection="shop" name="people"><partition column="mail" size="2"/></table>
        <mask id="safe" from="a"><column name="mail"/></mask>
        <target id="masked" from="safe" table="t" mode="overwrite"/>
        <table id="b" connection="shop" name="people"><partition column="ssn" size="2" parallel="2"/></table>
        <target id="plain" from="b" table="u" mode="overwrite"/>"""
    )
    world.run()
    for key, bound in (("masked", ">= '***'"), ("plain", ">= ***")):
        assert any(bound in text for text, _ in executed(world, key))
        assert verbs(world, key).count("SELECT") == 3 <= verbs(world, key).count("COPY" if world.server else "INSERT")
        assert "_log" not in str(executed(world, key))
    assert not any(value in world.stored_bytes() for value in (b"zq3", b"987654", b"k3y-of"))


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("a = 'EU' AND b > 12.5 AND c = 'it''s'", "a = 'EU' AND b > 12.5 AND c = 'it''s'"),
        ("a IN ('US', 'EU west', $$x$$) AND b > -12.6e3", "a IN ('***', '***', '***') AND b > -***"),
        ('CAST("7 x" AS DECIMAL(18, 2)), t9.c_2, f(77) -- 88', 'CAST("7 x" AS DECIMAL(18, 2)), t9.c_2, f(***) -- 88'),
        ("a = 'never closed", "a = '***'"),
    ],
)
def test_only_known_values_are_shown(sql, shown):
    assert KnownValues(["where a = 'EU' or b = 12.5 or c = 'it''s'"]).hide_others(sql, SqlSyntax()) == shown


def test_a_long_log_keeps_its_ends_and_the_statement_that_failed():
    recorder = Recorder(SqlSyntax(), log := StatementLog())
    for number in range(20_000):
        try:
            with recorder.work(f"select {number}"):
                if number == 10_000:
                    raise EltError("no")
        except EltError as error:
            failure = error
    kept = log.kept(failure)
    assert (len(kept), kept[0].text, kept[-1].text) == (1001, "select 0", "select 19999")
    assert [each.text for each in kept if each.failed] == ["select 10000"]


@pytest.mark.slow
def test_a_long_script_is_cut_to_the_limit_around_the_statement_that_failed(duck):
    filler = "x" * 30_000
    script = f"select '{filler}';" * 12 + f"select nothing, '{filler * 8}'"
    duck.job(f"<sql id='a'>{script}</sql>")
    duck.run(status=1)
    *before, (last, has_failed) = executed(duck, "a")
    assert has_failed and last.startswith("select nothing") and last.endswith("cut at 100,000 characters")
    assert before[-1] == ("-- Statements left out here: 8", False)
    assert sum(len(text) for text, _ in before) + len(last) < MAX_CHARACTERS + 500


def test_the_log_of_an_older_release_still_shows(duck):
    duck.job("<shell id='a'>true</shell>")
    duck.run()
    with open_ledger(read_site()).write() as ledger:
        ledger.connection.execute(tables.execution_logs.delete())
        ledger.put(tables.execution_logs, run_id=1, step_id="a", statements="echo old", variables=[])
    [old] = report(duck, "a").statements
    assert (old.language, old.text.splitlines()[1], old.failed) == ("shell", "echo old", False)


def test_a_fault_in_the_recording_does_not_fail_the_step(duck, monkeypatch):
    monkeypatch.setattr(KnownValues, "hide_others", lambda *_: 1 / 0)
    duck.job("<sql id='a'>create table t as select 1</sql>")
    duck.run()
    assert (report(duck, "a").state, executed(duck, "a")) == ("complete", [])


def test_a_statement_may_be_given_by_keyword(duck, monkeypatch):
    def by_keyword(session, sql):
        return session.connection.describe(query=session.platform.sql(sql))

    monkeypatch.setattr(Session, "describe", by_keyword)
    duck.job("<query id='rows'>select 1 as n</query><target id='load' from='rows' table='t' mode='overwrite'/>")
    duck.run()


def test_threads_lose_no_statement():
    log = StatementLog()

    def send(thread):
        recorder = Recorder(SqlSyntax(), log)
        for number in range(1000):
            with recorder.work(f"select {thread}, {number}"):
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    assert [each.number for each in log.kept(None)] == [*range(1, 501), *range(3501, 4001)]


KEY = "Zq7wren4Kx9Lm2Pv8Tt5"
WITH_CREDENTIALS = (
    f"COPY t FROM 's3://b/x' CREDENTIALS 'aws_access_key_id=a;aws_secret_access_key={KEY}1;token={KEY}2'",
    f"COPY t FROM 's3://b/x' ACCESS_KEY_ID 'a' SECRET_ACCESS_KEY '{KEY}3' SESSION_TOKEN '{KEY}4'",
    f"CREATE STAGE s URL='s3://b/x' CREDENTIALS=(AWS_SECRET_KEY='{KEY}5' AWS_TOKEN='{KEY}6')",
    f"COPY INTO t FROM 'azure://x' CREDENTIALS=(AZURE_SAS_TOKEN='{KEY}7') ENCRYPTION=(MASTER_KEY='{KEY}8')",
    f"COPY INTO t FROM 's3://b/x' WITH (CREDENTIAL (AWS_SECRET_KEY = '{KEY}9', AWS_SESSION_TOKEN = '{KEY}a'))",
    f"COPY INTO t FROM 'x' WITH (CREDENTIAL = (IDENTITY = 'Storage Account Key', SECRET = '{KEY}b'))",
    f"INSERT INTO t SELECT * FROM s3('s3://b/x', 'AKIAIOSFODNN7EXAMPLE', '{KEY}c', 'CSV')",
    f"INSERT INTO t SELECT * FROM parquet.`s3a://a:{KEY}d@b/x`",
)


@pytest.mark.parametrize("is_rendered", [True, False])
def test_credentials_stay_out_of_the_statements(is_rendered):
    """A statement that is not rendered first is one that a platform or a Python function builds as it runs."""
    call = SimpleNamespace(run=SimpleNamespace(frozen=SimpleNamespace(windows=SimpleNamespace(times={}))))
    for sql in WITH_CREDENTIALS:
        writer = ExecutionLogWriter(SimpleNamespace(secrets=Secrets()), call, "load")
        if is_rendered:
            writer.note_rendering(sql)
        with Recorder(SqlSyntax(name_quotes='"`'), writer.sent).change(sql):
            pass
        [shown] = writer.entry(None).statements
        assert KEY not in shown.text and shown.text.startswith(sql[:12])
        assert ("s3://b/x" in shown.text) == (is_rendered and "s3://b/x" in sql)
