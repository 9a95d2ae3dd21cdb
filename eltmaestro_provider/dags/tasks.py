"""A job's plan as Airflow tasks and arrows."""

from __future__ import annotations

from typing import Any

from airflow.sdk import DAG, BaseOperator, TriggerRule

from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.plan import Plan, Task
from eltmaestro_provider.operators.run import BEGIN, END, BeginOperator, EndOperator
from eltmaestro_provider.operators.step import StepOperator


def add_tasks(dag: DAG, job: Job) -> None:
    common: dict[str, Any] = {"dag": dag, "folder": job.files.folder}
    begin = BeginOperator(task_id=BEGIN, job=job, retries=0, **common)
    end = EndOperator(task_id=END, **common)
    rules = trigger_rules(job.plan)
    operators: dict[str, BaseOperator] = {}
    for task in job.plan.tasks.values():
        operators[task.id] = operator = StepOperator(
            task_id=task.id, step_id=task.id, trigger_rule=rules[task.id], **_task_settings(task), **common
        )
        operator.set_upstream([operators[other] for other in _upstream(job.plan, task, rules[task.id])] or begin)
    # Directly after every task: Airflow passes a failure or a skip down while other branches still run.
    end.set_upstream(list(operators.values()))
    end.as_teardown(setups=begin, on_failure_fail_dagrun=True)


def _task_settings(task: Task) -> dict[str, Any]:
    settings = {"task_display_name": task.step.label, "pool": task.setting("pool"), "queue": task.setting("queue")}
    given = {name: value for name, value in settings.items() if value}
    return {**given, "retries": task.setting("retries"), "retry_delay": task.retry_delay}


def trigger_rules(plan: Plan) -> dict[str, TriggerRule]:
    """Airflow's own rules where they say the same as the arrows. Otherwise the task starts and asks the ledger."""
    rules = {}
    passes_failure_on: set[str] = set()
    for task in plan.tasks.values():
        if not task.on_failure and not any(plan.tasks[other].setting("continue_on_failure") for other in task.after):
            rules[task.id] = TriggerRule.ALL_SUCCESS
            if passes_failure_on.issuperset(task.after):
                passes_failure_on.add(task.id)
        elif not task.after and passes_failure_on.issuperset(task.on_failure):
            rules[task.id] = TriggerRule.ONE_FAILED
        else:
            rules[task.id] = TriggerRule.ALL_DONE
    return rules


def _upstream(plan: Plan, task: Task, rule: TriggerRule) -> list[str]:
    if rule is not TriggerRule.ALL_DONE:
        return list(task.waits_for)
    # A join is skipped as soon as one branch is, so the other branches are awaited too before the ledger is read.
    joined = (other for earlier in plan.before(task.id) if len(earlier.waits_for) > 1 for other in earlier.waits_for)
    return list(dict.fromkeys((*task.waits_for, *joined)))
