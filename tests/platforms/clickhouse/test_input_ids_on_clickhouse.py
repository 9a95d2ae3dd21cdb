import pytest

pytestmark = pytest.mark.servers


def test_an_input_and_a_table_of_one_name_are_read_side_by_side(duck, session):
    """ClickHouse would let a nested CTE called `orders` hide the table from the step `real` too."""
    session.execute("create table orders engine = Memory as select 100 as n")
    duck.platform = "CLICKHOUSE"
    duck.job(
        """<table id="real" name="orders"/><query id="orders">select number as m from numbers(4)</query>
        <join id="j" from="real orders" type="cross"/>
        <query id="q" from="j orders">select * from j where m = (select max(m) from orders) and m in orders</query>"""
    )
    assert duck.cli("preview", "MAIN.xml", "q").out.split() == ["n", "m", "100", "3"]
