"""Running a bash command on the worker, and judging what any command printed."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import tempfile
import textwrap
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TextIO

from eltmaestro_provider.elements.fields import attribute, body
from eltmaestro_provider.elements.kinds import TEXT
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.context import RunContext, StepContext
from eltmaestro_provider.steps.base.step import Action, Outcome
from eltmaestro_provider.variables.resolver import Text
from eltmaestro_provider.variables.shell import ShellCommand

STRICT_MODE = "set -euo pipefail; "
LONGEST_LINE = 1024 * 1024
_GRACE_SECONDS = 3

OnLine = Callable[[str], None]


def resolved_command(context: StepContext, text: Text) -> ShellCommand:
    # The XML's indentation is removed, or a here-document could never end.
    return context.resolver.shell(replace(text, raw=textwrap.dedent(text.raw)) if text.raw[0] == "\n" else text)


def assignments(command: ShellCommand) -> list[str]:
    return [f"{name}={shlex.quote(value)}" for name, value in command.environment.items()]


def shown_command(command: ShellCommand) -> str:
    return "\n".join((*assignments(command), command.script.strip()))


def run_locally(context: RunContext, command: ShellCommand, on_output: OnLine, on_error: OnLine) -> None:
    """Raises unless the command exits with 0."""
    tail = Tail(on_error)
    # The script is an unnamed file, so that it is on no command line and does not take the command's input.
    with tempfile.TemporaryFile() as script:
        script.write((STRICT_MODE + command.script + "\n").encode())
        script.seek(0)
        process = subprocess.Popen(
            ["bash", f"/dev/fd/{script.fileno()}"],
            cwd=context.folder,
            env={**os.environ, **command.environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[script.fileno()],
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
    readers = [
        threading.Thread(target=_read_lines, args=arguments, daemon=True)
        for arguments in ((process.stdout, on_output), (process.stderr, tail.add))
    ]
    try:
        with context.cancellation.interruptible(lambda: _stop(process)):
            for reader in readers:
                reader.start()
            status = process.wait()
            for reader in readers:
                reader.join(_GRACE_SECONDS)  # A process left in the background may hold the pipe open.
            context.cancellation.check()
    except BaseException:
        _signal(process, signal.SIGKILL)
        raise
    if status:
        raise tail.failure(status)


def _read_lines(stream: TextIO, on_line: OnLine) -> None:
    with stream:
        while line := stream.readline(LONGEST_LINE):
            on_line(line.rstrip("\n"))


def _stop(process: subprocess.Popen[str]) -> None:
    _signal(process, signal.SIGTERM)

    def kill() -> None:
        if process.poll() is None:
            _signal(process, signal.SIGKILL)

    killer = threading.Timer(_GRACE_SECONDS, kill)
    killer.daemon = True
    killer.start()


def _signal(process: subprocess.Popen[str], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


class Tail:
    """The last lines of a command's error output, to explain its failure."""

    def __init__(self, forward: OnLine) -> None:
        self._forward = forward
        self._lines: deque[str] = deque(maxlen=3)

    def add(self, line: str) -> None:
        self._forward(line)
        if line.strip() and len(line) < 1000:
            self._lines.append(line.strip())

    def failure(self, status: int) -> EltError:
        ended = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return EltError(f"the command {ended}" + (f": {' / '.join(self._lines)}" if self._lines else ""))


@dataclass(frozen=True, kw_only=True)
class CommandStep(Action):
    command: Text = body("A bash command, run under `set -euo pipefail`.")
    success_text: str | None = attribute(TEXT, "The step fails unless the output holds this.", None)
    failure_text: str | None = attribute(TEXT, "The step fails if the output holds this.", None)

    def check(self, context: StepContext) -> None:
        self.render(context)

    def render(self, context: StepContext) -> str:
        return shown_command(resolved_command(context, self.command))

    def run(self, context: RunContext) -> Outcome:
        command = resolved_command(context, self.command)
        context.show(shown_command(command))
        seen: set[str] = set()

        def on_line(line: str) -> None:
            context.log.info("%s", line)
            seen.update(text for text in (self.success_text, self.failure_text) if text and text in line)

        self.execute(context, command, on_line, on_line)
        if self.failure_text in seen:
            raise EltError(f"the command printed its failureText, {self.failure_text!r}")
        if self.success_text and self.success_text not in seen:
            raise EltError(f"the command did not print its successText, {self.success_text!r}")
        return Outcome()

    @abstractmethod
    def execute(self, context: RunContext, command: ShellCommand, on_output: OnLine, on_error: OnLine) -> None:
        """Raises unless the command exits with 0."""
