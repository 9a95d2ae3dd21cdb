from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute, body
from eltmaestro_provider.elements.kinds import CONNECTION_ID, VALUES, Holds
from eltmaestro_provider.steps.base.action import MAX_WATCHED_ROWS, Watcher
from eltmaestro_provider.steps.base.commands import CommandFailed, output_lines, resolved_command
from eltmaestro_provider.steps.base.step import RunContext, StepContext
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class ScriptWatch(Watcher):
    """Waits until a command exits with 0."""

    tag = "scriptWatch"
    icon = "timer"
    example = """
        <scriptWatch id="mounted" interval="30s">test -d in</scriptWatch>
    """
    command: Text = body("Run this bash command at each look.", holds=Holds.SHELL)
    values: tuple[str, ...] = attribute(VALUES, "It must also print one of these comma-separated values as a line.", ())
    connection: str | None = attribute(
        CONNECTION_ID, "Run the command over this ssh connection, not on the worker.", None
    )

    def render(self, context: StepContext) -> str:
        return str(resolved_command(context, self.command))

    def look(self, context: RunContext) -> str | None:
        try:
            lines = output_lines(context, self.command, MAX_WATCHED_ROWS, self.connection)
        except CommandFailed as failure:
            context.report.log.info("Not yet: %s", failure)
            return None
        if not self.values:
            return "the command succeeded"
        return next((f"found {line.strip()!r}" for line in lines if line.strip() in self.values), None)
