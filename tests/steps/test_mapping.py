"""`check --connect`, `preview` and `lineage`."""

import json

import pytest

ORDERS = """create table orders(id int, customer int, amount decimal(10,2), placed timestamp);
    create table customers(id int, name text); insert into orders values (1, 1, 2.50, '2026-01-01'),
        (2, null, 3, null)"""


def findings(world, status=2):
    return world.cli("check", "--connect", "MAIN.xml", status=status).out.splitlines()


def test_every_fault_is_reported_at_once_and_nothing_runs(world):
    world.sql(ORDERS + "; create table narrow(amount int)")
    world.job(
        """<table id="o" name="orders"/><table id="c" name="customers"/>
        <function id="shape" from="o" keep="true"><column name="total">ammount * 2</column>
          <column name="late">placd + custmer</column></function>
        <filter id="then" from="shape">total > 0 and totl > 0</filter>
        <target id="t1" from="then" table="t1" mode="merge" keys="key"/>
        <join id="j" from="o c"><on>o.customer = c.id</on><column name="x">id</column></join>
        <target id="t2" from="j" table="t2" mode="overwrite"/>
        <union id="u" from="o c"/><target id="t3" from="u" table="t3" mode="overwrite"/>
        <target id="t4" from="o" table="narrow" mode="append"><test>nope > 0</test></target>
        <table id="gone" name="missing"/><target id="t5" from="gone" table="t5" mode="append"/>
        <sql id="s">delete from orders;
          select nme from customers</sql>"""
    )
    expected = [
        (5, "step shape: unknown column ammount; did you mean amount?"),
        (6, "unknown column placd"),
        (6, "unknown column custmer"),
        (7, "step then: unknown column totl; did you mean total?"),
        (8, "no column key, named in keys of t1"),
        (9, "step j: column id is ambiguous; write o.id or c.id"),
        (11, "c has no column customer"),
        (12, "unknown column nope"),
        (12, "may not fit narrow.amount"),
        (13, "missing"),
        (15, "unknown column nme"),
    ]
    found = findings(world)
    assert len(found) == len(expected), found
    for fault, (line, text) in zip(found, expected, strict=True):
        assert fault.startswith(f"MAIN.xml:{line}: "), found
        assert text in fault
    assert world.tables() == ["customers", "narrow", "orders"]
    assert world.column("select count(*) from orders") == [2]


LATER_TABLES = """<file id="f" path="a.csv"/><target id="land" from="f" table="raw.a" mode="overwrite"/>
    <sql id="make" after="land">create table b(id serial, doubled int); alter table b add column note text;
      insert into b(doubled) select n * 2 from raw.a; create view c as select doubled as d, note from b</sql>
    <table id="c" name="c" after="make"/><scd2 id="dim" from="c" table="dim" keys="d"/>
    <query id="q" after="dim">select {}, valid_from from dim where is_current</query>
    <target id="last" from="q" table="last" mode="overwrite"/>"""


def test_tables_that_the_job_will_create_are_carried_through(world):
    world.write("a.csv", "n\n1\n")
    steps = LATER_TABLES if world.platform == "POSTGRES" else LATER_TABLES.replace("serial", "int")
    world.job(steps.format("note"))
    assert findings(world, 0) == []
    world.job(steps.format("doubled"))
    [fault] = findings(world)
    assert fault.startswith("MAIN.xml:8: step q: unknown column doubled")
    assert not (world.folder / "first.duckdb").exists()
    assert world.tables() == []


def test_what_cannot_be_known_before_a_run_is_no_fault(world):
    world.sql(ORDERS)
    world.job(
        """<setVariable id="v" name="SINCE" type="sql">select max(placed) from orders</setVariable>
        <query id="q" after="v">select * from orders where placed > '$SINCE'</query>
        <target id="t" from="q" table="t" mode="overwrite"/>
        <shell id="make">echo makes made_elsewhere</shell>
        <table id="m" name="made_elsewhere" after="make"/><target id="u" from="m" table="u" mode="overwrite"/>
        <file id="f" path="later.csv" after="make"/><target id="w" from="f" table="w" mode="overwrite"/>
        <query id="r" after="w">select anything from w</query><target id="x" from="r" table="x" mode="overwrite"/>"""
    )
    [warning] = findings(world, 0)
    assert "no file matches later.csv yet" in warning


def test_preview_shows_rows_and_changes_nothing(world):
    world.sql(ORDERS)
    world.job("""<table id="o" name="orders"/><function id="f" from="o"><column name="customer"/>
        <column name="odd">chr(27) || '$JOB_NAME'</column></function>
        <target id="t" from="f" table="t" mode="append"/>""")
    lines = world.cli("preview", "MAIN.xml", "t").out.splitlines()
    assert [line.split() for line in lines] == [["customer", "odd"], ["1", r"'\x1bMAIN'"], ["NULL", r"'\x1bMAIN'"]]
    assert len(world.cli("preview", "MAIN.xml", "o", "--limit=1").out.splitlines()) == 2
    assert "no step g gives or takes rows" in world.cli("preview", "MAIN.xml", "g", status=2)
    assert (world.tables(), world.history()) == (["customers", "orders"], [])


@pytest.mark.parametrize("after", ["", '<pivot id="p" from="q" keys="n" on="n" value="n"/>'])
def test_preview_refuses_a_query_that_writes(world, after):
    world.sql("create sequence numbers")
    world.job(f"<query id='q'>select nextval('numbers') as n</query>{after}")
    assert "read-only" in world.cli("preview", "MAIN.xml", "p" if after else "q", status=2)


def test_lineage_of_tables_and_columns(world):
    world.sql(ORDERS)
    world.write("rates.csv", "rate\n2\n")
    world.job(
        """<table id="o" name="orders"/><table id="c" name="customers"/><file id="r" path="rates.csv"/>
        <join id="j" from="o c r"><on>o.customer = c.id</on><on type="cross"/>
          <column name="name"/><column name="worth">amount * rate</column></join>
        <aggregate id="a" from="j" groupBy="name"><column name="total">sum(worth)</column>
        <column name="n">count(*)</column></aggregate>
        <target id="t" from="a" table="mart.sales" mode="overwrite"/>
        <sql id="s" after="t">insert into customers(name) select upper(name) from mart.sales</sql>"""
    )
    own, rates = "public" if world.platform == "POSTGRES" else "main", str(world.folder / "rates.csv")
    load, script = json.loads(world.cli("lineage", "MAIN.xml", "--json").out)
    assert (load["output"], sorted(load["inputs"])) == ("mart.sales", [rates, f"{own}.customers", f"{own}.orders"])
    assert load["columns"] == {
        "name": [f"{own}.customers.name"],
        "total": [f"{rates}.rate", f"{own}.orders.amount"],
        "n": [],
    }
    assert script["columns"] == {"name": ["mart.sales.name"]}
    assert "  n <- no column" in world.cli("lineage", "MAIN.xml").out
