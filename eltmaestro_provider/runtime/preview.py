"""The next run as it would be. Nothing is changed, and no warehouse is reached."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from eltmaestro_provider.errors import located
from eltmaestro_provider.job.catalog import time_values
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.plan import Task
from eltmaestro_provider.runtime.freezing import freeze, with_override_file
from eltmaestro_provider.runtime.host import Host, Invocation
from eltmaestro_provider.runtime.scopes import configured_names, run_resolver
from eltmaestro_provider.runtime.step_scope import own_last_success, step_scope
from eltmaestro_provider.runtime.trigger import parse_trigger
from eltmaestro_provider.steps.base.context import StepContext
from eltmaestro_provider.variables.scope import Scope
from eltmaestro_provider.variables.secrets import MASK
from eltmaestro_provider.variables.text import shown_value
from eltmaestro_provider.windows import names


class Preview:
    def __init__(self, host: Host, invocation: Invocation, job: Job, clock: datetime) -> None:
        self.host = host
        self.job = job
        trigger = parse_trigger(invocation.conf, job)
        with host.ledger.read() as ledger:
            self.frozen = with_override_file(freeze(ledger, job, clock, trigger), job, consume=False)
            next_job_id, run_id = ledger.next_ids()
            job_id = next((record.id for record in ledger.jobs_named([job.name])), next_job_id)
        self.resolver = run_resolver(host, invocation, job, self.frozen, (job_id, run_id), configured_names(host, job))

    def variables(self) -> dict[str, str]:
        scope = self.resolver.scope
        return {f"${name}": self._shown(scope, name) for name in sorted(scope)}

    def _shown(self, scope: Scope, name: str) -> str:
        if scope[name].secret:
            return MASK
        return self.host.secrets.mask(shown_value(scope, name))

    def scripts(self) -> Iterator[str]:
        """What each task would execute, under a heading."""
        for task in self.job.plan.tasks.values():
            with located(task.step.where):
                yield self.host.secrets.mask(self._script(task))

    def _script(self, task: Task) -> str:
        job = self.job
        heading = f"-- {task.id}: <{task.step.tag}> at {task.step.where}"
        if not task.enabled:
            return f"{heading}, disabled"
        with self.host.ledger.read() as ledger:
            scope = step_scope(job, task, self.frozen, own_last_success(ledger, job, task, self.frozen))
        context = StepContext(
            platform=job.platform,
            folder=job.folder,
            jinja=job.head.jinja,
            resolver=self.resolver.within(self.resolver.scope.under(time_values(scope.starts))),
            sources=task.sources,
            read_file=job.read_file,
            platform_of=lambda conn_id: self.host.connections.platform(conn_id, job.platform),
        ).for_step(task.step)
        script = task.step.resolved(context).render(context)
        notes = [f"-- {scope.note}"] if scope.note and not context.resolver.used.isdisjoint(names.STARTS) else []
        return "\n".join((heading, *notes, script))
