"""The first and last task of every job."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.hooks.cutoff import CutoffHook
from eltmaestro_provider.hooks.dag_run import clock_of
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.ledger.records import Status
from eltmaestro_provider.operators.base import JobTaskOperator
from eltmaestro_provider.runtime.freezing import log_overrides
from eltmaestro_provider.runtime.opening import log_variables
from eltmaestro_provider.runtime.settling import settle
from eltmaestro_provider.runtime.trigger import is_dry_run

BEGIN, END = "_begin", "_end"
_CLOCK_SKEW_SECONDS = 5


class BeginOperator(JobTaskOperator):
    """Freezes the clock, stores the job, and computes the run's windows."""

    custom_operator_name = "begin"
    shallow_copy_attrs: Sequence[str] = (*JobTaskOperator.shallow_copy_attrs, "job")

    def __init__(self, *, job: Job, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job = job

    def work(self, hook: CutoffHook, cancellation: Cancellation) -> None:
        # The scheduler's clock may be a little ahead of this worker's.
        if 0 < (ahead := (clock_of(hook.context) - datetime.now(UTC)).total_seconds()) < _CLOCK_SKEW_SECONDS:
            time.sleep(ahead)
        if not is_dry_run(hook.context["dag_run"].conf or {}):
            hook.begin(self.job)
            return
        preview = hook.preview(self.job)
        log_overrides(preview.frozen)
        log_variables(preview.resolver.scope)
        for script in preview.scripts():
            self.log.info("%s", script)
        raise AirflowSkipException("This is a dry run: nothing was executed or recorded.")


class EndOperator(JobTaskOperator):
    """Settles the run in the ledger, and gives the DAG run the same state."""

    custom_operator_name = "end"

    def work(self, hook: CutoffHook, cancellation: Cancellation) -> None:
        call = hook.call(self.folder)
        if call is None:
            if is_dry_run(hook.context["dag_run"].conf or {}):
                raise AirflowSkipException("This is a dry run.")
            raise AirflowFailException(f"The run never began; the log of {BEGIN} says why.")
        run = settle(hook.host, call).run
        if run.status is not Status.COMPLETE:
            raise AirflowFailException(f"Run {run.id} is {run.status}. {run.message}")
        self.log.info("Run %d is COMPLETE%s", run.id, "" if run.counts else ", and does not count as a last success")
