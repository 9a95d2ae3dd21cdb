import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.variables.resolver import Text
from tests.support.scopes import resolver


def output(script, written=None, **data):
    command = resolver(written, **data).shell(Text(script))
    environment = {**os.environ, "OWN": "own", **command.environment}
    return subprocess.run(
        ["bash", "-euc", command.script], env=environment, capture_output=True, check=True
    ).stdout.decode()


PLACES = [
    "printf %s $V.",
    'printf %s "$V."',
    "printf %s '$V.'",
    "printf %s $'$V\\x2e'",
    'printf %s "$(printf %s \'$V\' ".")"',
    'printf %s "`printf %s $V.`"',
    "# it's a comment\nprintf %s ${V}.",
    "head -c -1 <<EOF\n$V.\nEOF",
    "head -c -1 <<'EOF'\n$V.\nEOF",
    'head -c -1 <<< "$V."',
    "cat > /dev/null <<EOF\nit's\nEOF\nprintf %s $V.",
    "case a in a) printf %s $V.;; esac",
    'printf %s "${V:0:99}."',
    "$SAY",
]


@pytest.mark.parametrize("script", PLACES)
@settings(max_examples=15)
@given(
    value=st.lists(st.sampled_from(["'", '"', "$(echo x)", "`id`", "$OWN", "\\", " ", "*", "\n", ";", "é"])).map(
        "".join
    )
)
def test_a_value_is_data_wherever_its_token_stands(script, value):
    assert output(script, {"SAY": "printf %s '$V' ."}, V=value[:99]) == f"{value[:99]}."


def test_a_value_from_a_file_is_shell_text_only_outside_quotes():
    written = {"FLAGS": "a  b", "DIR": "$OWN/x y"}
    assert output("""printf '%s|' $FLAGS "$FLAGS" "$DIR" '$DIR'""", written) == "a|b|a  b|own/x y|$OWN/x y|"


def test_the_shells_own_names_and_escapes_are_left_to_it():
    assert output(r"""x=abc; printf '%s|' ${#x} $OWN '$OWN' \$V "\$V" '\$V'""", V="v") == "3|own|$OWN|$V|$V|$V|"


@pytest.mark.parametrize("script", ["echo $(( $V + 1 ))", "(( $V > 0 )) && echo 3", "[[ $V -eq 2 ]] && echo 3"])
def test_arithmetic_takes_only_numbers(script):
    assert output(script, V="2") == "3\n"
    with pytest.raises(EltError, match="not a whole number"):
        output(script, V="a[$(echo x)]")


def test_a_value_cannot_end_a_here_document():
    with pytest.raises(EltError, match="would end the EOF"):
        output("cat <<'EOF'\n$V\nEOF", V="a\nEOF\necho escaped")
