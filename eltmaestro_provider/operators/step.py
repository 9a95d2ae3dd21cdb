"""The task of one step of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.sdk import TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.hooks.cutoff import CutoffHook
from eltmaestro_provider.hooks.dag_run import invocation_of
from eltmaestro_provider.ledger.records import Status
from eltmaestro_provider.operators.base import JobTaskOperator
from eltmaestro_provider.runtime.call import made_live
from eltmaestro_provider.runtime.execution import TaskRun


class StepOperator(JobTaskOperator):
    """Executes a step as it was when the run began, whatever the file says now."""

    template_fields: Sequence[str] = ("statements",)
    template_fields_renderers = {"statements": "sql"}  # noqa: RUF012
    # The statements are known only once the step has resolved them.
    overwrite_rtif_after_execution = True

    def __init__(self, *, step_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step_id = step_id
        self.statements = ""

    def work(self, hook: CutoffHook, cancellation: Cancellation) -> None:
        call = hook.call(self.folder)
        if call is None:
            raise AirflowSkipException("The run never began.")
        task = call.job.plan.tasks.get(self.step_id)
        if task is None:
            self.log.info("The step was added after this run began, so it is passed over.")
            return
        invocation = invocation_of(hook.context, cancellation=cancellation, show=self._show)
        # Where no trigger rule can express the arrows, the ledger's records decide.
        if self.trigger_rule == TriggerRule.ALL_DONE and not TaskRun(hook.host, invocation, call, task).flow().may_run(
            task
        ):
            raise AirflowSkipException("The steps before it did not end as its arrows ask.")
        record = TaskRun(hook.host, invocation, made_live(hook.host, call), task).run()
        if record.status is Status.SKIPPED and not record.disabled:
            raise AirflowSkipException(record.message)

    def _show(self, text: str) -> None:
        self.statements = text
        self.log.info("Executing:\n%s", text)
