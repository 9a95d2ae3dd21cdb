"""A `DraftJob` reads a draft for one request. It keeps nothing, so the next request sees every file as it is then."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.dags.local_run import hook_for
from eltmaestro_provider.designer.folder import Draft, JobFolder
from eltmaestro_provider.designer.user_modules import forget_edited_modules
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.files.decoding import decode_leniently
from eltmaestro_provider.hooks.platform import PlatformHook
from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.checks import ConnectionNeed
from eltmaestro_provider.job.files import JobFiles
from eltmaestro_provider.job.model import Job, StepPath
from eltmaestro_provider.job.plan import Plan
from eltmaestro_provider.job.site import Site
from eltmaestro_provider.job.sound_part import SoundPart, load_sound_part
from eltmaestro_provider.platforms.base.database import Database
from eltmaestro_provider.platforms.base.platform import Platform
from eltmaestro_provider.platforms.base.refusals import FileInUse
from eltmaestro_provider.platforms.base.session import Session
from eltmaestro_provider.platforms.base.source import Source
from eltmaestro_provider.run.host import Host
from eltmaestro_provider.run.preview import Preview
from eltmaestro_provider.secrets.masking import Secrets
from eltmaestro_provider.steps.job_step import JobStep
from eltmaestro_provider.variables.scope import UnknownVariable

LOCK_WAIT_SECONDS = 2
_MOST_PARENTS = 10
_CALLED_FILE = re.compile(r"""\sjob\s*=\s*(?:"([^"]*)"|'([^']*)')""")


@dataclass(frozen=True)
class DraftPart:
    """This is the draft's sound part or, if the draft needs a parent's variables, that of the parent."""

    top: SoundPart
    path: StepPath = ()
    """These steps lead from the top job down to the draft."""

    @property
    def job(self) -> Job:
        return self.top.job.descendant(self.path)

    @property
    def unknown_variables(self) -> int:
        call = self.job.caller and self.job.caller.step.where
        own = (fault for fault in self.top.faults if not call or any(place is call for place in fault.trail))
        return sum(isinstance(fault, UnknownVariable) for fault in own)


class DraftJob:
    def __init__(self, folder: JobFolder, draft: Draft, cancellation: Cancellation) -> None:
        self.folder, self.draft, self.cancellation = folder, draft, cancellation
        self.path = folder.job_path(draft.path)
        # Each half-typed value of a secret variable is a secret too. Kept, they would be masked in all later answers.
        self.secrets = Secrets(mask_others=SECRETS.mask)
        forget_edited_modules(folder.root)

    @cached_property
    def site(self) -> Site:
        return replace(read_site(), lock_wait_seconds=LOCK_WAIT_SECONDS)

    @cached_property
    def airflow(self) -> PlatformHook:
        return _DraftHook(self.site)

    @cached_property
    def files(self) -> JobFiles:
        return self.folder.files_of(self.draft)

    @cached_property
    def part(self) -> DraftPart:
        """A job that uses unknown variables is read under the parent that defines the most of them."""
        best = DraftPart(load_sound_part(self.path, self.site, self.files, self.airflow))
        for call in self._calls() if best.unknown_variables else ():
            if call.unknown_variables < best.unknown_variables:
                best = call
            if not best.unknown_variables:
                break
        return best

    def _calls(self) -> Iterator[DraftPart]:
        for parent in self._likely_parents()[:_MOST_PARENTS]:
            self.cancellation.check()
            with suppress(EltError):  # The parent's own check reports why it cannot be read.
                name = parent.relative_to(self.folder.root).as_posix()
                files = self.folder.files_of(Draft(path=name, text=self.folder.text_of(self.folder.read(name))))
                files.add(own := os.path.relpath(self.path, parent.parent), self.files.read(self.path.name))
                top = load_sound_part(parent, self.site, files, self.airflow)
                calls = (path for path, job in top.job.tree() if files.shown(job.file) == files.shown(own))
                yield from (DraftPart(top, path) for path in calls)

    def _likely_parents(self) -> list[Path]:
        """Return the files that seem to run this one, directly or not. Only their text is searched, to be quick."""
        called: dict[Path, set[str]] = {}
        for path in self.folder.job_paths():
            with suppress(EltError):
                text = decode_leniently(self.folder.read(path.relative_to(self.folder.root).as_posix()))
                if path != self.path and JobStep.tag in text:
                    written = ("".join(found).strip().replace("\\", "/") for found in _CALLED_FILE.findall(text))
                    called[path] = {each.rpartition("/")[2] for each in written}
        by_variable = [path for path, names in called.items() if any("$" in name for name in names)]
        found = [self.path]
        for child in found:
            found += [path for path, names in called.items() if child.name in names and path not in found]
        return [*found[1:], *(path for path in by_variable if path not in found)]

    @contextmanager
    def preview(
        self, job: Job, now: str | None = None, conf: Mapping[str, str] | None = None
    ) -> Iterator[tuple[Host, Preview]]:
        """Give the job's next run as it would be. The ledger is closed with the block."""
        # The hook needs a DAG only for Jinja's `dag` and `params`, so it gets one without tasks or a schedule.
        head = replace(job.head, schedule=None, alerts=())
        bare = replace(job, head=head, steps=(), plan=Plan({}), children={}, memo={})
        with hook_for(bare, now, conf) as hook:
            hook.host = replace(hook.host, site=self.site, connections=self.airflow, secrets=self.secrets)
            yield hook.host, hook.preview(job)


class _DraftHook(PlatformHook):
    """The usual message about a file in use names a setting that the designer's short wait does not heed."""

    def open(
        self,
        conn_id: str | None,
        platform: Platform,
        zone: ZoneInfo,
        cancellation: Cancellation,
        only_looks: bool = False,
    ) -> Session:
        if conn_id:  # The job may name a connection of another type, which its platform's driver could not use.
            self.check(ConnectionNeed(conn_id, None, platform))
        with _explaining_use(conn_id):
            return super().open(conn_id, platform, zone, cancellation, only_looks=True)

    def open_source(self, conn_id: str | None, dialect: Database, zone: ZoneInfo, cancellation: Cancellation) -> Source:
        with _explaining_use(conn_id):
            return super().open_source(conn_id, dialect, zone, cancellation)


@contextmanager
def _explaining_use(conn_id: str | None) -> Iterator[None]:
    try:
        yield
    except FileInUse:
        database = f"the database file of connection {conn_id!r}" if conn_id else "the embedded database"
        raise FileInUse(f"{database} is in use by a run or another program", "try again when that has ended") from None
