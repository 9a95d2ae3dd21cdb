"""The shared hook: the ledger, and the windows that follow from it."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from types import TracebackType
from typing import Self

from airflow.sdk import BaseHook, Context

from eltmaestro_provider.hooks.dag_run import clock_of, invocation_of, is_dag_run_live, owner_of
from eltmaestro_provider.hooks.ledger import open_ledger
from eltmaestro_provider.hooks.platform import PlatformHook
from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.runtime.call import Call, find_call
from eltmaestro_provider.runtime.host import Host
from eltmaestro_provider.runtime.opening import begin
from eltmaestro_provider.runtime.preview import Preview


class CutoffHook(BaseHook):
    """Gives a task its run in the ledger. It connects on first use; as a context manager, it disconnects too."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    @cached_property
    def host(self) -> Host:
        site = read_site()
        return Host(site, open_ledger(site), PlatformHook(site), SECRETS, partial(is_dag_run_live, self.context))

    def begin(self, job: Job) -> Call:
        return begin(self.host, invocation_of(self.context), job, clock_of(self.context))

    def preview(self, job: Job) -> Preview:
        return Preview(self.host, invocation_of(self.context), job, clock_of(self.context))

    def call(self, folder: Path) -> Call | None:
        """This DAG run's run, or None if it never began."""
        return find_call(self.host, owner_of(self.context), folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if "host" in self.__dict__:
            self.host.ledger.close()
