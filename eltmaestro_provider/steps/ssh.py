from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import CONNECTION_ID
from eltmaestro_provider.steps.shell import Shell


@dataclass(frozen=True, kw_only=True)
class Ssh(Shell):
    """Runs a command on another machine, which must have bash."""

    tag = "ssh"
    icon = "server"
    example = """
        <ssh id="host" connection="edge">echo "$JOB_NAME reached $(uname -n)"</ssh>
    """
    connection: str = attribute(CONNECTION_ID, "Run the command over this Airflow connection, of type ssh.")
