"""Run a job's commands under bash, on the worker or over SSH.

One such command is a site's own loader, which is a `$LOAD_COMMAND` that starts with `!`.
"""

from __future__ import annotations

import re
import shlex
import subprocess
import tempfile
import textwrap
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.formats.interface import FileFormat
from eltmaestro_provider.files.stores.local import LocalStore
from eltmaestro_provider.platforms.base.session import Session
from eltmaestro_provider.sources.row_source import Sink
from eltmaestro_provider.sql.columns import Column
from eltmaestro_provider.sql.dialect import TableName
from eltmaestro_provider.steps.base.step import RunContext, StepContext
from eltmaestro_provider.variables.in_shell import ShellCommand
from eltmaestro_provider.variables.resolver import Text

if TYPE_CHECKING:
    from eltmaestro_provider.files.formats.stream import Stream


OnLine = Callable[[str], None]

_LONGEST_LINE = 1024 * 1024
_GRACE_SECONDS = 3
# The values and the script come on standard input, so neither is on a command line. That input then stays open:
# when it closes, because the step was stopped or its worker died, the command's whole process group is ended.
_WRAPPER = (
    'IFS= read -r -d "" ELTMAESTRO_VALUES && IFS= read -r -d "" ELTMAESTRO_SCRIPT || exit 1; '
    '{ read -r _; trap "" TERM; kill -TERM 0; ' + f"sleep {_GRACE_SECONDS}; " + "kill -KILL 0; } <&0 >/dev/null 2>&1 & "
    'watcher=$!; (set -euo pipefail; eval "$ELTMAESTRO_VALUES"; eval "$ELTMAESTRO_SCRIPT") </dev/null; '
    'status=$?; kill "$watcher" 2>/dev/null; exit "$status"'
)


class CommandFailed(EltError):
    """The command ran, and did not exit with 0."""


@dataclass(frozen=True)
class _Process:
    send: Callable[[bytes], object]
    stdout: IO[bytes]
    stderr: IO[bytes]
    wait: Callable[[], int]
    stop: Callable[[], None]


def resolved_command(context: StepContext, text: Text) -> ShellCommand:
    # The XML's indentation is removed, or a here-document could never end.
    return context.resolver.shell(replace(text, raw=textwrap.dedent(text.raw)) if text.raw[0] == "\n" else text)


def run_command(
    context: RunContext, text: Text, on_output: OnLine, on_error: OnLine | None = None, ssh_conn_id: str | None = None
) -> None:
    """Run a command, and pass on each line that it prints. Error output is logged, and also given to `on_error`."""
    command = resolved_command(context, text)
    context.report.show(str(command))
    with context.report.running_command(str(command)):
        _execute(context, command, on_output, on_error, ssh_conn_id)


def _execute(
    context: RunContext, command: ShellCommand, on_output: OnLine, on_error: OnLine | None, ssh_conn_id: str | None
) -> None:
    last_errors: deque[str] = deque(maxlen=3)

    def on_error_line(line: str) -> None:
        context.report.log.info("%s", line)
        if line.strip() and len(line) < 1000:
            last_errors.append(line.strip())
        if on_error:
            on_error(line)

    starting = _over_ssh(context.connections.ssh_hook(ssh_conn_id)) if ssh_conn_id else _on_worker(context)
    with starting as process, context.cancellation.interruptible(process.stop):
        readers = [
            threading.Thread(target=_read_lines, args=arguments, daemon=True)
            for arguments in ((process.stdout, on_output), (process.stderr, on_error_line))
        ]
        for reader in readers:
            reader.start()
        process.send(f"{command.assignments}\0{command.script}\0".encode())
        status = process.wait()
        for reader in readers:
            reader.join(_GRACE_SECONDS)  # A process left in the background may hold the pipe open.
    context.cancellation.check()
    if status < 0:
        raise EltError("the command was killed, or its connection was lost")
    if status:
        cause = ": ".join(filter(None, (f"the command exited with status {status}", " / ".join(last_errors))))
        # bash does not know the name either, so the remedy is that of an unknown variable in SQL.
        unbound = re.search(r"\b([A-Za-z_]\w*): unbound variable$", cause)
        raise CommandFailed(cause, context.resolver.scope.unknown(unbound[1]).remedy if unbound else "")


def output_lines(context: RunContext, text: Text, limit: int, ssh_conn_id: str | None = None) -> list[str]:
    """Run a command, and return the first lines that it prints."""
    lines: list[str] = []
    run_command(context, text, lambda line: lines.append(line) if len(lines) < limit else None, None, ssh_conn_id)
    return lines


def _read_lines(stream: IO[bytes], on_line: OnLine) -> None:
    with stream:
        while line := stream.readline(_LONGEST_LINE):
            on_line(line.decode(errors="replace").rstrip("\r\n"))


@contextmanager
def _on_worker(context: RunContext) -> Iterator[_Process]:
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        ["bash", "-c", _WRAPPER], cwd=context.job.folder, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin and stdout and stderr

    def send(data: bytes) -> None:
        stdin.write(data)
        stdin.flush()

    try:
        yield _Process(send, stdout, stderr, process.wait, stdin.close)
    finally:
        with suppress(OSError):
            stdin.close()


@contextmanager
def _over_ssh(hook: Any) -> Iterator[_Process]:
    with hook.get_conn() as client:
        channel = client.get_transport().open_session()
        channel.exec_command(f"bash -c {shlex.quote(_WRAPPER)}")
        stdout, stderr = channel.makefile("rb"), channel.makefile_stderr("rb")
        yield _Process(channel.sendall, stdout, stderr, channel.recv_exit_status, channel.close)


def _load_command(context: StepContext) -> Text | None:
    value = context.resolver.scope["LOAD_COMMAND"]
    return Text(value.text.lstrip()[1:], value.where) if value.written and value.text.lstrip()[:1] == "!" else None


def shown_load(context: StepContext, stage: TableName) -> str:
    if _load_command(context):
        return "-- " + context.setting("LOAD_COMMAND", TARGET=context.platform.table(stage))
    return context.platform.load_preview(context.setting, stage)


def sink_of(context: StepContext, session: Session) -> Sink:
    if not isinstance(context, RunContext):
        return Sink(session, context.setting, lambda line: None)
    command = _load_command(context)
    loader = partial(_run_site_loader, context, session, command) if command else None
    return Sink(session, context.setting, context.report.tell, loader)


def _run_site_loader(
    context: RunContext, session: Session, command: Text, stream: Stream, table: TableName, columns: Sequence[Column]
) -> None:
    from eltmaestro_provider.files.formats.file_writer import write_file

    with tempfile.TemporaryDirectory(prefix="eltmaestro-") as name:
        folder, quote = Path(name), context.platform.quote
        file = folder / f"{table.name}.csv"
        check = context.cancellation.check
        write_file(stream, LocalStore(folder), str(file), FileFormat.CSV, delimiter=None, check=check)
        tokens = {
            "LOCALFILE": file,
            "FILENAME": file.name,
            "LOGFILE": folder / "load.log",
            "BADFILE": folder / "load.bad",
            "GUID": table.name,
            "TARGET": context.platform.table(table),
            "DATABASE": session.catalog.current_names()[0],
            "SCHEMA": table.schema,
            "TABLE": table.name,
            "COLUMNS": ", ".join(quote(column.name) for column in columns),
        }
        context = context.with_variables({token: str(text) for token, text in tokens.items()})
        resolved = resolved_command(context, command)
        context.report.tell(context.secrets.unresolved(str(resolved)))
        with context.report.running_command(str(resolved)):
            _execute(context, resolved, context.report.tell, None, None)
