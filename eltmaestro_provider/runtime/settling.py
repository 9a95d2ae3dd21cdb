"""Ending a run, from its steps' own records and never from Airflow's task states."""

from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.ledger.records import Run, Status, StepRecord
from eltmaestro_provider.runtime.call import Call
from eltmaestro_provider.runtime.flow import Flow, State
from eltmaestro_provider.runtime.host import Host


@dataclass(frozen=True)
class Settled:
    run: Run
    steps: dict[str, StepRecord]


def settle(host: Host, call: Call) -> Settled:
    """A run that has ended already is left as it is."""
    plan = call.job.plan
    with host.ledger.write() as ledger:
        ledger.lock_job(call.job.name)
        run = ledger.run(call.run.id)
        if ledger.next_event(run) is not None:
            flow = Flow(plan, ledger.steps(run.id))
            for task in plan.tasks.values():
                record = flow.records.get(task.id)
                if record is None or record.started_at is None:
                    status = Status.TERMINATED if flow.states[task.id] is State.STOPPED else Status.SKIPPED
                    ledger.record_step(run, StepRecord(task.id, status, fused=tuple(task.sources)))
            # A run that counted once has had its steps in order, whatever was cleared since.
            counts = flow.status is Status.COMPLETE and run.frozen.may_count and (run.counts or flow.ran_in_order)
            run = ledger.close_run(run, flow.status, _explanation(flow), counts=counts)
            if counts:
                ledger.count_steps(run, _caught_up(call, flow))
        records = ledger.steps(run.id)
    return Settled(run, {task_id: records[task_id] for task_id in plan.tasks if task_id in records})


def _explanation(flow: Flow) -> str | None:
    def reason(task_id: str) -> str:
        record = flow.records.get(task_id)
        if record is None or record.started_at is None:
            return "it did not run"
        return record.message or "its worker ended without a word"

    return "\n".join(f"{task_id}: {reason(task_id)}" for task_id in flow.failures) or None


def _caught_up(call: Call, flow: Flow) -> list[str]:
    """The tasks for which this run is now the last success."""
    done = {task_id for task_id, state in flow.states.items() if state is State.DONE}
    tasks = call.job.plan.tasks

    def was_supplied(task_id: str) -> bool:
        # One that read a stage which was not filled must take the wider window that will fill it next time.
        return len(done) == len(tasks) or all(other.id in done for other in call.row_flow.suppliers(tasks[task_id]))

    return [
        task_id
        for task_id in done & flow.followed_through
        if not flow.records[task_id].scope_suppressed and was_supplied(task_id)
    ]
