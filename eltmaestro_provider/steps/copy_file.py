from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from eltmaestro_provider.elements.fields import Resolved, attribute
from eltmaestro_provider.elements.kinds import BOOLEAN, CONNECTION_ID, DURATION, TEXT, Kind
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.stores.copying import Copier, onto_itself
from eltmaestro_provider.files.stores.patterns import is_on_s3, require_known_scheme, split_pattern
from eltmaestro_provider.files.stores.readiness import data_files, done_file_name, whole_files
from eltmaestro_provider.files.stores.store import Store, StoredFile, WrongConnection
from eltmaestro_provider.sql.writes import Reading
from eltmaestro_provider.steps.base.action import Action
from eltmaestro_provider.steps.base.step import SKIPS, NamesConnection, Outcome, RunContext, StepContext
from eltmaestro_provider.variables.resolver import Text


@dataclass(frozen=True, kw_only=True)
class CopyFile(NamesConnection, Action):
    """Copies or moves files between the worker's disk, S3 and SFTP. Each copy appears only when it is complete."""

    tag = "copyFile"
    icon = "copy"
    example = """
        <copyFile id="keep" path="in/orders_*.csv" to="archive/$JOB_NAME/" ifNone="skip"/>
    """
    path: Text = attribute(TEXT, "Copy this file or glob, which may start with `s3://`.", resolved=Resolved.BY_STEP)
    to: Text = attribute(TEXT, "Copy to this file, or to this folder if it ends in `/`.", resolved=Resolved.BY_STEP)
    connection: str | None = attribute(
        CONNECTION_ID, "Use this ssh or aws connection for `path`, or for `to` if it fits only that.", None
    )
    to_connection: str | None = attribute(CONNECTION_ID, "Use this ssh or aws connection for `to`.", None)
    move: bool = attribute(BOOLEAN, "Remove each file once its copy is complete.", False)
    skips_if_none: bool = attribute(SKIPS, "Do this if no file is ready.", False, xml_name="ifNone")
    stable_for: timedelta | None = attribute(
        DURATION, "Leave out a file that changed this recently. On SFTP without `doneFile`, the default is 1m.", None
    )
    done_file: str | None = attribute(
        Kind(done_file_name), "Leave out a file until this marker is beside it, such as `{name}.done`.", None
    )

    @property
    def connections(self) -> tuple[str, ...]:
        own = [self.to_connection] if self.to_connection and "to_connection" not in self.deferred else []
        return (*super().connections, *own)

    def check(self, context: StepContext) -> None:
        pattern, to = self._paths(context)
        if self.to.is_constant:  # A variable's stand-in does not show whether its value ends in a slash.
            _require_folder_for_glob(pattern, to)

    def readings(self, context: StepContext) -> list[Reading]:
        return []

    def render(self, context: StepContext) -> str:
        return "-- {} {} to {}".format("moves" if self.move else "copies", *self._paths(context))

    def run(self, context: RunContext) -> Outcome:
        pattern, to = self._paths(context)
        source_id, destination_id = self._connection_ids(context, pattern, to)
        source = context.connections.store(pattern, source_id)
        destination = context.connections.store(to, destination_id)
        context.report.show(self.render(context))
        places = self._places(source, pattern, destination, destination.locate(to))
        ready = whole_files(places, self.stable_for, self.done_file, datetime.now(UTC))
        if not ready:
            return self._without_files(pattern, len(places))
        # A file that came after the load stays, or the next load would not find it.
        to_load = context.feeds.files_to_load() if self.move else set()
        ready = [file for file in ready if file.location not in to_load]
        copier = Copier(destination, source_id or "", context.cancellation.check)
        written = 0
        for file in sorted(ready, key=lambda file: file.modified):  # A later reader takes the oldest first.
            is_new = (copier.move if self.move else copier.copy)(file, places[file])
            written += is_new
            verb = "is now at" if is_new else "was already at"
            context.report.log.info("%s %s %s", file.name, verb, destination.name_of(places[file]))
        counts = {"already there": len(ready) - written, "left for later": len(places) - len(ready)}
        notes = [f"{written} {'moved' if self.move else 'copied'}", *(f"{n} {what}" for what, n in counts.items() if n)]
        return Outcome(note=", ".join(notes))

    def _paths(self, context: StepContext) -> tuple[str, str]:
        pattern, to = context.resolver.pattern(self.path), context.resolver.text(self.to)
        require_known_scheme(pattern)
        require_known_scheme(to)
        if is_on_s3(to) and to.count("/") == 2:
            to += "/"
        if pattern.endswith("/"):
            raise EltError(f"{pattern} is a folder", f"write {pattern}* for its files, or {pattern}** for all below it")
        if "*" in self.to.raw and not self.to.has_jinja:
            raise EltError("to= cannot have wildcards", "name a file, or a folder with a final /")
        return pattern, to

    def _connection_ids(self, context: RunContext, pattern: str, to: str) -> tuple[str | None, str | None]:
        if self.to_connection or not self.connection:
            return self.connection, self.to_connection
        try:
            context.connections.store(pattern, self.connection)
        except WrongConnection:
            if is_on_s3(pattern) == is_on_s3(to):
                raise
            return None, self.connection
        return self.connection, self.connection if is_on_s3(pattern) and is_on_s3(to) else None

    def _places(self, source: Store, pattern: str, destination: Store, to: str) -> dict[StoredFile, str]:
        """Return where each file goes, so that a clash is found before anything is copied."""
        _require_folder_for_glob(pattern, to)
        folder = source.locate(split_pattern(pattern)[0] or "./")
        files: Sequence[StoredFile] = data_files(source.find(pattern), self.done_file)
        if source is destination and to.endswith("/") and to != folder and to.startswith(folder):
            files = [file for file in files if not file.location.startswith(to)]  # Earlier copies are not copied on.
        sources = {file.location: file for file in files} if source is destination else {}
        taken: dict[str, StoredFile] = {}
        for file in files:
            is_below = file.location.startswith(folder) and file.location != source.locate(pattern)
            relative = file.location.removeprefix(folder) if is_below else posixpath.basename(file.location)
            place = destination.locate(to + relative) if to.endswith("/") else to
            if not place.startswith(to):
                raise EltError(f"{file.name} would be copied to a place outside {to}", "take .. out of path=")
            if place == file.location and place in sources:
                raise onto_itself(file)
            if other := taken.get(place) or sources.get(place):
                cause = f"{file.name} and {other.name} would both be {destination.name_of(place)}"
                raise EltError(cause, "copy them in separate steps, or to a folder of their own")
            taken[place] = file
        return {file: place for place, file in taken.items()}

    def _without_files(self, pattern: str, unfinished: int) -> Outcome:
        cause = f"no file that matches {pattern} is whole yet" if unfinished else f"no file matches {pattern}"
        if self.skips_if_none:
            return Outcome(note=cause, skipped=True)
        advice = "run again later, change stableFor or doneFile" if unfinished else "correct the path"
        raise EltError(cause, f'{advice}, or set ifNone="skip"')


def _require_folder_for_glob(pattern: str, to: str) -> None:
    """Brackets alone do not count, as a file's own name may have them."""
    if not to.endswith("/") and any(wildcard in pattern.replace(f"[{wildcard}]", "") for wildcard in "*?"):
        raise EltError(f"{pattern} can match several files, and {to} names one", "end to= with / to name a folder")
