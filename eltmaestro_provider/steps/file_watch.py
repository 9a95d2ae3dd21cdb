from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from eltmaestro_provider.elements.fields import Resolved, attribute
from eltmaestro_provider.elements.kinds import TEXT
from eltmaestro_provider.steps.base.context import RunContext, StepContext
from eltmaestro_provider.steps.base.paths import matching_files
from eltmaestro_provider.steps.base.watcher import Watcher
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class FileWatch(Watcher):
    """Waits for a file."""

    tag = "fileWatch"
    example = """
        <fileWatch id="arrived" path="in/orders_*.csv" interval="5m" timeout="2h" onTimeout="skip"/>
    """
    path: Text = attribute(
        TEXT, "A path or glob. Over SSH, only the name may have wildcards.", resolved=Resolved.BY_STEP
    )
    connection: str | None = attribute(TEXT, "An ssh connection. By default, the worker's own disk.", None)

    def render(self, context: StepContext) -> str:
        return f"-- waits for {context.resolver.pattern(self.path)}"

    def look(self, context: RunContext) -> str | None:
        pattern = context.resolver.pattern(self.path)
        if self.connection:
            found = _remote_names(context.ssh_hook(self.connection), PurePosixPath(pattern))
        else:
            found = [path.name for path in matching_files(context.folder, pattern)]
        return f"found {min(found)}" if found else None


def _remote_names(hook: Any, pattern: PurePosixPath) -> list[str]:
    with hook.get_conn() as client, client.open_sftp() as sftp:
        try:
            names = sftp.listdir(str(pattern.parent))
        except FileNotFoundError:
            return []
    # As in a local glob, a wildcard does not match the hidden name under which an upload is still being written.
    return [
        name
        for name in names
        if fnmatchcase(name, pattern.name) and name.startswith(".") <= pattern.name.startswith(".")
    ]


STEP = FileWatch
