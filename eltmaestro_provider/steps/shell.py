from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.steps.base.commands import CommandStep, OnLine, run_locally
from eltmaestro_provider.steps.base.context import RunContext
from eltmaestro_provider.variables.shell import ShellCommand


@dataclass(frozen=True, kw_only=True)
class Shell(CommandStep):
    """Runs a command on the worker, in the job's folder."""

    tag = "shell"

    def execute(self, context: RunContext, command: ShellCommand, on_output: OnLine, on_error: OnLine) -> None:
        run_locally(context, command, on_output, on_error)


STEP = Shell
