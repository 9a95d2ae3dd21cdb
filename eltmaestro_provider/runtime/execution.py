"""Executing one task of a live run."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from eltmaestro_provider.cancellation import Cancellation, Stopped
from eltmaestro_provider.errors import EltError, Location, located
from eltmaestro_provider.job.catalog import time_values
from eltmaestro_provider.job.plan import Task
from eltmaestro_provider.ledger.records import Status, StepRecord
from eltmaestro_provider.loading.receipts import Claim
from eltmaestro_provider.runtime.call import Call
from eltmaestro_provider.runtime.flow import Flow
from eltmaestro_provider.runtime.freezing import refuse_old_overwrite
from eltmaestro_provider.runtime.host import Host, Invocation
from eltmaestro_provider.runtime.recording import confirm_live, record_end, record_start
from eltmaestro_provider.runtime.scopes import Sessions, run_resolver
from eltmaestro_provider.runtime.step_scope import own_last_success, step_scope
from eltmaestro_provider.runtime.task_log import StepLog
from eltmaestro_provider.steps.base.context import RunContext
from eltmaestro_provider.steps.base.step import Action, Outcome
from eltmaestro_provider.variables.secrets import Secrets
from eltmaestro_provider.windows import names
from eltmaestro_provider.windows.walltime import wall_time

log = logging.getLogger(__name__)


@contextmanager
def presentable(secrets: Secrets, where: Location | None = None) -> Iterator[None]:
    """Turn whatever is raised into an EltError that holds no secret, and no chained error that might."""
    try:
        with located(where):
            yield
    except EltError as error:
        error.cause, error.remedy = secrets.mask(error.cause), secrets.mask(error.remedy)
        error.args = (error.cause,)
        raise error from None
    except Exception as error:
        log.debug("%s", secrets.mask(traceback.format_exc()))
        raise EltError(secrets.mask(f"{type(error).__name__}: {error}"), where=where) from None


class TaskRun:
    def __init__(self, host: Host, invocation: Invocation, call: Call, task: Task) -> None:
        self.host = host
        self.invocation = invocation
        self.call = call
        self.task = task
        self.log = StepLog(task.id, host.secrets)
        self.record = StepRecord(task.id, Status.RUNNING, fused=tuple(task.sources))

    def flow(self) -> Flow:
        with self.host.ledger.read() as ledger:
            return Flow(self.call.job.plan, ledger.steps(self.call.run.id))

    def run(self) -> StepRecord:
        """Raises if the step fails. Either way, the ledger has its record."""
        self.record = record_start(self.host, self.call.run, self.record)
        try:
            with presentable(self.host.secrets, self.task.step.where):
                outcome = self._outcome(lambda step, context: step.run(context))
        except BaseException as error:
            self._end(error if isinstance(error, EltError) else Stopped("the step was interrupted"))
            raise
        return self._end(outcome)

    def _end(self, result: Outcome | EltError) -> StepRecord:
        record = record_end(self.host, self.call.run, self.record, result)
        if isinstance(result, Outcome):
            self.log.info("%s", ": ".join(filter(None, (record.status, record.message))))
        return record

    def _outcome(self, work: Callable[[Action, RunContext], Outcome]) -> Outcome:
        cancellation = Cancellation()
        outer = self.invocation.cancellation
        with cancellation.following(outer), Sessions(self.host, self.call.job, cancellation) as sessions:
            context = self._context(sessions, cancellation)
            task = self._resolved(context)
            if not task.enabled:
                self.record = replace(self.record, disabled=True)
                return Outcome(note="it is disabled", skipped=True)
            self.log.info("Starting")
            if self.call.run.reopened:
                self._refuse_stale_rerun()
            with cancellation.after(task.setting("timeout")):
                context = self._scoped(task.step, context)
                return work(self.task.step.resolved(context), context)

    def _resolved(self, context: RunContext) -> Task:
        """A step that the file disables is not resolved, since it may use what no longer exists."""
        if any(step.node.attributes.get("enabled", "").strip().lower() == "false" for step in self.task.steps):
            return self.task
        sources = {name: step.resolved(context.for_step(step)) for name, step in self.task.sources.items()}
        return replace(self.task, step=self.task.step.resolved(context), sources=sources)

    def _context(self, sessions: Sessions, cancellation: Cancellation) -> RunContext:
        host, job, run = self.host, self.call.job, self.call.run
        claim = Claim(
            job.name,
            self.task.id,
            run.uuid,
            self.invocation.attempt,
            run.token,
            confirm_live=partial(confirm_live, host, run),
            is_repeatable=lambda: not self.call.row_flow.appends_blindly(self.task),
        )
        context = RunContext(
            platform=job.platform,
            folder=job.folder,
            jinja=job.head.jinja,
            resolver=run_resolver(host, self.invocation, job, run.frozen, (run.job_id, run.id), sessions.live_names()),
            sources=self.task.sources,
            read_file=job.read_file,
            platform_of=lambda conn_id: host.connections.platform(conn_id, job.platform),
            session=sessions.get,
            claim=claim,
            cancellation=cancellation,
            log=self.log,
            show=self._show,
            times=run.frozen.windows.times,
            clock=wall_time(run.frozen.clock, run.frozen.reach.zone),
            writer_wait_seconds=host.site.writer_wait_seconds,
            chosen_by=lambda: self.call.row_flow.chosen_by(self.task),
        )
        return context.for_step(self.task.step)

    def _scoped(self, step: Action, context: RunContext) -> RunContext:
        job, frozen = self.call.job, self.call.run.frozen
        with self.host.ledger.read() as ledger:
            last = own_last_success(ledger, job, self.task, frozen)
        scope = step_scope(job, self.task, frozen, last, step.lost_history(context, last) if last else None)
        self.record = replace(self.record, scope_suppressed=scope.suppressed)
        if scope.note and (self.task.sources or not self.call.row_flow.uses(self.task).isdisjoint(names.STARTS)):
            self.log.warning("%s", scope.note)
        resolver = context.resolver.under(time_values(scope.starts))
        return replace(context, resolver=resolver, times={**context.times, **scope.starts})

    def _show(self, text: str) -> None:
        self.invocation.show(self.host.secrets.mask(text))

    def _refuse_stale_rerun(self) -> None:
        call = self.call
        with self.host.ledger.read() as ledger:
            refuse_old_overwrite(ledger, call.job, call.run.frozen, self.task.id)
            records = ledger.steps(call.run.id)
            for supplier in call.row_flow.suppliers(self.task):
                if supplier.id in records and ledger.ran_since(call.run, records[supplier.id]):
                    raise EltError(
                        f"another run has refilled the table that {supplier.id} staged for this one",
                        f"clear {supplier.id} together with the steps after it",
                    )
