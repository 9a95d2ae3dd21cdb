"""The variables of a run, and the sessions that some of them are read from."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Self

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.errors import EltError, located
from eltmaestro_provider.job.catalog import FROM_CONNECTION, Facts, job_scope
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.ledger.records import Frozen
from eltmaestro_provider.platforms.session import Session
from eltmaestro_provider.runtime.host import Host, Invocation
from eltmaestro_provider.runtime.trigger import given_texts
from eltmaestro_provider.variables.resolver import Resolver
from eltmaestro_provider.variables.scope import Layer, Value
from eltmaestro_provider.variables.secrets import is_secret_name
from eltmaestro_provider.windows.walltime import wall_time


class Sessions(ExitStack):
    """A task's sessions, each opened on first use and closed with the task."""

    def __init__(self, host: Host, job: Job, cancellation: Cancellation) -> None:
        super().__init__()
        self._host = host
        self._job = job
        self._cancellation = cancellation
        self._open: dict[str | None, Session] = {}

    def __enter__(self) -> Self:
        return self

    def get(self, conn_id: str | None) -> Session:
        conn_id = conn_id or self._job.head.platform_id
        if conn_id not in self._open:
            self._open[conn_id] = self.enter_context(closing(self._connect(conn_id)))
        return self._open[conn_id]

    def _connect(self, conn_id: str | None) -> Session:
        connections, platform = self._host.connections, self._job.platform
        if conn_id and conn_id != self._job.head.platform_id:
            return connections.open(
                conn_id, connections.platform(conn_id, platform), self._job.zone, self._cancellation
            )
        with located(self._job.where("platformID")):
            return connections.open(conn_id, platform, self._job.zone, self._cancellation)

    def live_names(self) -> Layer:
        @cache
        def names() -> tuple[str, str]:
            if session := self._open.get(self._job.head.platform_id):
                return session.current_names()
            # Not kept open: a shell step may be about to use the DuckDB file itself.
            with closing(self._connect(self._job.head.platform_id)) as session:
                return session.current_names()

        def value(position: int) -> Callable[[], Value]:
            return lambda: Value(names()[position])

        return {name: value(position) for position, name in enumerate(FROM_CONNECTION)}


def configured_names(host: Host, job: Job) -> Layer:
    """What can be said of the default database without connecting."""
    with suppress(EltError):
        return {"SYSTEM_DEFAULT_DATABASE": Value(host.connections.database_name(job.head.platform_id, job.platform))}
    return {}


def run_resolver(
    host: Host, invocation: Invocation, job: Job, frozen: Frozen, ids: tuple[int, int], from_connection: Layer
) -> Resolver:
    """`ids` are those of the job and of the run."""
    given = given_texts(invocation.conf)
    changed = {
        name: Value(given.get(name, "") if text is None else text, secret=is_secret_name(name))
        for name, text in frozen.variables.items()
    }
    job_id, run_id = ids
    clock = wall_time(frozen.clock, frozen.reach.zone)
    facts = Facts(job.name, job_id, run_id, job_id, clock, frozen.windows.times, changed, from_connection)
    scope = job_scope(job, facts, host.connections.external)
    for layer in scope.layers:
        for value in layer.values():
            if isinstance(value, Value) and value.secret and not (value.written and value.text.startswith("$")):
                host.secrets.add(value.text)
    return Resolver(scope, invocation.render_jinja, [value.text for value in changed.values()])
