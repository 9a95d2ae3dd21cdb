"""Names that read an Airflow connection or Variable."""

from __future__ import annotations

from typing import NamedTuple

from eltmaestro_provider.errors import EltError, suggest

_PARAMETERS = {"jdbc": ("user_name", "password"), "ssh": ("host_name", "user_name", "password")}


class External(NamedTuple):
    conn_id: str | None
    """None for an Airflow Variable."""
    key: str


def is_external(name: str) -> bool:
    return name.startswith(("cloud.", "jdbc.", "ssh.", "var."))


def parse_external(name: str) -> External:
    prefix, _, rest = name.partition(".")
    if prefix == "var":
        return External(None, rest)
    conn_id, _, parameter = rest.rpartition(".")
    if not conn_id:
        raise EltError(f"${name} names no parameter", f"write ${prefix}.CONNECTION.PARAMETER")
    if prefix in _PARAMETERS and parameter not in _PARAMETERS[prefix]:
        raise EltError(
            f"unknown variable ${name}", suggest(parameter, _PARAMETERS[prefix], f"${prefix}.{conn_id}.{{}}")
        )
    return External(conn_id, parameter)
