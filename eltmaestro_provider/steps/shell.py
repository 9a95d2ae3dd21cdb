from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.elements.fields import attribute, body
from eltmaestro_provider.elements.kinds import TEXT, Holds
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.action import Action
from eltmaestro_provider.steps.base.catalog import CatalogOf
from eltmaestro_provider.steps.base.commands import resolved_command, run_command
from eltmaestro_provider.steps.base.step import NamesConnection, Outcome, RunContext, StepContext
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class Shell(NamesConnection, Action):
    """Runs a command on the worker, in the job's folder."""

    tag = "shell"
    icon = "terminal"
    example = """
        <shell id="note">echo "$JOB_NAME ran at $CURRENT_TIMESTAMP" >> runs.log</shell>
    """
    connection: str | None = None
    """Only `<ssh>` lets a job set this."""
    command: Text = body("Run this bash command, under `set -euo pipefail`.", holds=Holds.SHELL)
    success_text: str | None = attribute(TEXT, "The step fails unless the output contains this text.", None)
    failure_text: str | None = attribute(TEXT, "The step fails if the output contains this text.", None)

    def render(self, context: StepContext) -> str:
        return str(resolved_command(context, self.command))

    def inspect(self, context: StepContext, catalog_of: CatalogOf) -> None:
        catalog_of(None).opaque_texts.append(self.render(context))

    def run(self, context: RunContext) -> Outcome:
        seen: set[str] = set()

        def watch(line: str) -> None:
            seen.update(text for text in (self.success_text, self.failure_text) if text and text in line)

        def log_and_watch(line: str) -> None:
            context.report.log.info("%s", line)
            watch(line)

        run_command(context, self.command, log_and_watch, watch, next(iter(self.connections), None))
        if self.failure_text in seen:
            raise EltError(f"the command printed its failureText, {self.failure_text!r}")
        if self.success_text and self.success_text not in seen:
            raise EltError(f"the command did not print its successText, {self.success_text!r}")
        return Outcome()
