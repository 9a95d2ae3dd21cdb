"""Past a limit the refusal is quick and takes little memory: a process that exceeds either is ended."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.input.excess import AWKWARD, PAST_A_COUNT, PAST_A_LIMIT, calling, lines, multiplying, nested, sql, steps
from tests.input.reading import checked

capped = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")


def outcomes(names):
    command = [sys.executable, "-m", "tests.input.excess", *names]
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert [name for name in names if found[name] is None] == []
    return found


@capped
@pytest.mark.parametrize(
    "cases", [PAST_A_LIMIT, pytest.param(PAST_A_COUNT, marks=pytest.mark.servers)], ids=["sizes", "counts"]
)
def test_input_past_a_limit_is_refused_with_its_place_and_a_remedy(cases):
    for name, faults in outcomes(cases).items():
        assert any(cases[name][1] in text and is_whole for text, is_whole in faults), (name, faults[:2])


@capped
@pytest.mark.slow
def test_awkward_input_within_the_limits_is_read_in_linear_time():
    faults = {name: [text for text, _ in found] for name, found in outcomes(AWKWARD).items() if found}
    assert faults.keys() == {"digits, then a letter"}
    assert "neither a number nor a plain name" in faults["digits, then a letter"][0]


@pytest.mark.parametrize(
    "files",
    [
        calling(19, 1),
        sql("select $V", multiplying(49, 1)),
        sql("select " + nested(" $t{n}$ ", " $t{n}$ ", 20, "$V"), multiplying(49, 1)),
        sql(f"delete from t where {'(' * 1000} ts > '$JOB_CUTOFF_DAY_START_TS' {')' * 1000}"),
        steps(
            """<query id="f0">select * from t where ts > '$JOB_CUTOFF_DAY_START_TS'</query>"""
            + lines('<filter id="f{next}" from="f{n}">true</filter>', 99)
            + '<target id="t" from="f99" table="u" mode="merge" keys="k"/>'
        ),
    ],
    ids=["children", "variables", "dollar quotes", "parentheses", "transforms"],
)
def test_input_at_a_limit_is_read(files):
    assert checked(files["MAIN.xml"], files).faults == []


def test_a_window_is_noticed_in_sql_that_is_too_deep_to_parse():
    files = sql(f"insert into t select * from e where {'(' * 900} ts > '$JOB_CUTOFF_DAY_START_TS' {')' * 900}")
    assert "could load twice" in str(checked(files["MAIN.xml"]).faults[0])
