from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.steps.base.commands import CommandStep


@dataclass(frozen=True, kw_only=True)
class Shell(CommandStep):
    """Runs a command on the worker, in the job's folder."""

    tag = "shell"
    example = """
        <shell id="note">echo "$JOB_NAME ran at $CURRENT_TIMESTAMP" >> runs.log</shell>
    """


STEP = Shell
