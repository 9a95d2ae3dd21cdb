import pytest

pytestmark = pytest.mark.servers


def test_a_column_of_nulls_is_replaced_for_its_first_values(snow):
    snow.job('<file id="f" path="a.csv"/><target id="l" from="f" table="t" mode="merge" keys="id" orderBy="n desc"/>')
    for rows in ("1,,a\n", "2,9,old\n2,10,new\n"):
        snow.write("a.csv", f"id,n,v\n{rows}")
        snow.run()
    assert snow.sql("select id, n, v from t order by id") == [(1, None, "a"), (2, 10, "new")]
    snow.write("a.csv", "id,n,v\n007,1,x\n")
    assert "'007' does not fit" in snow.run(status=1)
