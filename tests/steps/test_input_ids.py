"""In a step's SQL, the id of an input means that input's rows, whatever tables and other steps are called."""

import json

import pytest

from eltmaestro_provider.sql.query_reading import read_query

OUT = '<target id="out" from="{}" table="result" mode="overwrite"/>'
TABLES = "create table orders as select 100 as n; create table s as select * from (values (1), (2), (3)) v(n)"
# The first step needs the real table, so the CTE of the second cannot have its name.
CONTESTED = '<table id="real" name="orders"/><query id="orders" from="real">select s.n from s, real</query>'
TOP = "(select max(n) from orders)"
READERS = {
    "filter": f'<filter id="@" from="orders">n = {TOP}</filter>',
    "short": '<filter id="@" from="orders">n = 3 and n in (table ORDERS)</filter>',
    "function": f'<function id="@" from="orders"><column name="n">{TOP}</column></function>',
    "joined": f'<join id="@" from="real orders"><on>orders.n = {TOP}</on><column name="n">orders.n</column></join>',
    "matched": f'<join id="@" from="orders real" type="semi"><on>orders.n = {TOP}</on></join>',
    "grouped": f'<aggregate id="@" from="orders" groupBy="n"><having>n = {TOP}</having></aggregate>',
    "changed": f'<aggregate id="@" from="real" changed="orders" groupBy="n">'
    f'<column name="m">{TOP}</column></aggregate>',
    "query": f'<query id="@" from="orders">with top(n) as {TOP} select * from top</query>',
}


def test_every_kind_of_step_reads_its_input_and_not_the_table_of_that_name(world):
    world.sql(TABLES)
    steps = "".join(xml.replace("@", name) for name, xml in READERS.items())
    selects = (f"select '{name}' as step, {'m' if name == 'changed' else 'n'} as n from {name}" for name in READERS)
    every = f'<query id="every" from="{" ".join(READERS)}">{" union ".join(selects)}</query>'
    world.job(CONTESTED + steps + every + OUT.format("every"))
    world.cli("check", "--connect", "MAIN.xml")
    assert world.cli("preview", "MAIN.xml", "filter").out.split() == ["n", "3"]
    world.run()
    assert sorted(world.sql("select * from result")) == [(name, 3) for name in sorted(READERS)]


@pytest.mark.parametrize(
    ("step_id", "other"),
    [("Orders", "orders"), ("o" * 61, "other"), ("orders", "step_1_orders")],
    ids=["letter case", "long", "like a CTE"],
)
def test_an_id_that_cannot_name_a_cte(duck, step_id, other):
    duck.sql(f"{TABLES}; create or replace table {step_id} as select 100 as n")
    duck.job(
        f"""<table id="{step_id}" name="s"/><table id="{other}" name="orders"/>
        <filter id="f" from="{step_id}">n = (select max(n) from {step_id})</filter>
        <union id="u" from="f {other}"/>{OUT.format("u")}"""
    )
    assert sorted(duck.cli("preview", "MAIN.xml", "u").out.split()) == ["100", "3", "n"]


def test_a_step_that_is_named_after_its_table(world):
    world.sql(f"{TABLES}; alter table orders add column secret int")
    table = '<table id="orders" name="orders" exclude="secret"/>'
    world.job(f'{table}<filter id="f" from="orders">n in (select * from Orders)</filter>' + OUT.format("f"))
    assert world.cli("preview", "MAIN.xml", "f").out.split() == ["n", "100"]
    join = f'<table id="s" name="s"/><join id="j" from="orders s"><on>s.n &lt; {TOP}</on></join>'
    world.job(table + join + OUT.format("j"))
    assert "gives two columns named n" in world.cli("check", "--connect", "MAIN.xml", status=2)


def test_a_subquery_sees_the_same_random_values_as_its_step(world):
    world.sql(TABLES)
    world.job(
        """<query id="orders">select random() as r from orders, s</query>
        <query id="q" from="orders">select count(*) as n from orders a join orders b using (r)</query>"""
    )
    assert world.cli("preview", "MAIN.xml", "q").out.split() == ["n", "3"]


def test_a_filter_does_not_cut_the_extract_that_its_subquery_reads(duck):
    duck.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "duckdb", "host": duck.warehouse}))
    duck.sql(TABLES)
    duck.new_warehouse("second")
    duck.job(
        """<table id="o" name="s" connection="shop"/>
        <filter id="f" from="o">n >= 2 and n > (select min(n) from o)</filter>"""
        + OUT.format("f")
    )
    duck.run()
    assert duck.column("select n from result order by n") == [2, 3]


def test_lineage_and_the_table_graph_tell_a_step_from_a_table(duck):
    duck.sql(TABLES)
    duck.job('<table id="orders" name="s"/><query id="q" from="orders">from ORDERS</query>' + OUT.format("q"))
    assert json.loads(duck.cli("lineage", "MAIN.xml", "--json").out)[0]["inputs"] == ["main.s"]
    sql = "with a as (from orders), b as (with orders as (from a) from Orders) from b"
    assert [str(each.table) for each in read_query(sql, "duckdb").tables] == ["orders"]


@pytest.mark.parametrize(
    ("steps", "line", "message"),
    [
        ('<table id="A" name="s"/><query id="q" from="a A">select * from a</query>', 4, "tell the inputs a and A"),
        ('<table id="A" name="s"/><join id="q" from="a A" type="semi">\n<on>a.n = A.n</on></join>', 5, "tell the"),
        ('<table id="B" name="s"/><query id="q" from="a B">select *\nfrom "B"</query>', 5, 'write "b" for the step'),
        ('<target id="t" from="a" table="t" mode="append"><test>\nn in (table a)</test></target>', 5, "cannot read"),
        ('<scd2 id="t" from="a" table="t" keys="n" deleteWhen="n in (select n from A)"/>', 4, "cannot read the step a"),
    ],
)
def test_an_id_that_would_mean_something_else_is_refused(pg, steps, line, message):
    pg.job(f'<table id="a" name="s"/>{steps}' + (OUT.format("q") if 'id="q"' in steps else ""))
    [fault] = pg.faults()
    assert fault.startswith(f"MAIN.xml:{line}: ")
    assert message in fault


@pytest.mark.parametrize(("table", "named"), [("orders", "orders"), ("s", "main.orders")])
def test_a_test_may_read_a_real_table_if_that_is_plain(duck, table, named):
    test = f"<test>n &lt;= (select max(n) from {named})</test>"
    duck.job(f'<table id="orders" name="{table}"/><target id="t" from="orders" table="t" mode="append">{test}</target>')
    duck.cli("check", "MAIN.xml")


def test_other_platforms_get_the_name_of_the_cte(duck):
    duck.platform = "SYNAPSE"
    steps = '<table id="orders" name="orders"/><filter id="f" from="orders">{}</filter>' + OUT.format("f")
    duck.job(steps.format("n in (select orders.n from Orders, shop.orders a, [orders] b where c in ('orders'))"))
    expected = """from "step_1_orders" AS Orders, shop.orders a, "step_1_orders" b where c in ('orders')"""
    assert expected in duck.cli("render", "MAIN.xml").out
    duck.job(steps.format("n in (select 1 from s cross apply orders)"))
    assert "may mean the step or a real table" in duck.cli("render", "MAIN.xml", status=2)
