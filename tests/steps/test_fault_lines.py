"""A fault in a step's SQL is reported on the line that has it. In each job here, that line is marked `oops`."""

import pytest

TABLE = '<table id="s" name="s"/>'
OUT = '<target id="out" from="x" table="result" mode="overwrite"/>'
GROUPS = """<aggregate id="x" from="s" groupBy="k">
    <column name="total">sum(v)
      + 1 -- a remark
    </column><column name="n">count(*)</column>
    <having>
      {}
    </having></aggregate>"""
TESTS = """<target id="out" from="s" table="result" mode="overwrite">
    <test>k > 0</test>
    <test>
      k > 0
      and {} > 0
      and v > 0
    </test></target>"""
JOBS = {
    "having": GROUPS.format("n > 0\nand sum(oops) > 0\nand total > 0") + OUT,
    "after a long column": GROUPS.format("total > 0\nand n > oops(1)\nand k > 0") + OUT,
    "on the line of a long column": GROUPS.format("k > 0\nand total > oops") + OUT,
    "test of a column": TESTS.format("oops"),
    "test of a function": TESTS.format("oops(v)"),
    "join": """<query id="a">select 1 as a</query><query id="b">select 1 as b</query><join id="x" from="s a b">
        <on type="semi">k = a</on>
        <on>k = oops</on></join>"""
    + OUT,
    "part of a name": """<function id="x" from="s"><column name="loops">k + 1</column>
        <column name="other">oops</column></function>"""
    + OUT,
}


def write(world, steps):
    world.sql("create table if not exists s as select 1 as k, 2 as v")
    text = world.job(TABLE + steps).read_text().replace("loops", "")
    return "MAIN.xml:{}: ".format(text[: text.index("oops")].count("\n") + 1)


@pytest.mark.slow
def test_check_mapping_names_the_line(world):
    for name, steps in JOBS.items():
        place = write(world, steps)
        [fault] = world.cli("check", "--connect", "MAIN.xml", status=2).out.splitlines()
        assert fault.startswith(place), name


@pytest.mark.parametrize("name", ["after a long column", "test of a function"])
def test_a_run_names_the_line(duck, name):
    place = write(duck, JOBS[name])
    duck.run(status=1)
    assert place in duck.history()[0]["error"]
