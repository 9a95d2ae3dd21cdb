"""A plan's arrows as trigger rules."""

from __future__ import annotations

from airflow.sdk import TriggerRule

from eltmaestro_provider.job.plan import Plan, Task


def trigger_rules(plan: Plan) -> dict[str, TriggerRule]:
    """Airflow's own rules where they say the same as the arrows. With ALL_DONE, the task asks the ledger."""
    rules = {}
    passes_failure_on: set[str] = set()
    for task in plan.tasks.values():
        goes_on = task.step.tolerates_failure or any(
            plan.tasks[id_].setting("continue_on_failure") for id_ in task.after
        )
        if not task.on_failure and not goes_on:
            rules[task.id] = TriggerRule.ALL_SUCCESS
            if passes_failure_on.issuperset(task.after):
                passes_failure_on.add(task.id)
        elif not task.after and passes_failure_on.issuperset(task.on_failure):
            rules[task.id] = TriggerRule.ONE_FAILED
        else:
            rules[task.id] = TriggerRule.ALL_DONE
    return rules


def upstream_ids(plan: Plan, task: Task, rule: TriggerRule) -> list[str]:
    if rule is not TriggerRule.ALL_DONE:
        return list(task.waits_for)
    # A join is skipped as soon as one branch is, so the other branches are awaited too before the ledger is read.
    joined = (other for earlier in plan.before(task.id) if len(earlier.waits_for) > 1 for other in earlier.waits_for)
    return list(dict.fromkeys((*task.waits_for, *joined)))
