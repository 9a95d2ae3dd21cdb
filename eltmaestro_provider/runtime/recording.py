"""Writing a task's start and end to the ledger."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from eltmaestro_provider.cancellation import Stopped
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.ledger.records import Run, Status, StepRecord
from eltmaestro_provider.loading.receipts import Superseded
from eltmaestro_provider.runtime.host import Host
from eltmaestro_provider.steps.base.step import Outcome


def record_start(host: Host, run: Run, record: StepRecord) -> StepRecord:
    with host.ledger.write() as ledger:
        if (event := ledger.next_event(run)) is None:
            raise Superseded
        record = replace(record, start_event=event, started_at=datetime.now(UTC))
        ledger.record_step(run, record)
    return record


def record_end(host: Host, run: Run, record: StepRecord, result: Outcome | EltError) -> StepRecord:
    if isinstance(result, Outcome):
        status = Status.SKIPPED if result.skipped else Status.COMPLETE
        record = replace(record, status=status, row_count=result.rows, message=result.note, output=result.output)
    else:
        status = Status.TERMINATED if isinstance(result, Stopped) else Status.FAILED
        record = replace(record, status=status, message=str(result))
    message = host.secrets.mask(record.message or "").replace("\0", "") or None
    with host.ledger.write() as ledger:
        if (event := ledger.next_event(run)) is None:
            raise result if isinstance(result, EltError) else EltError("the run was closed while the step ran")
        record = replace(record, message=message, end_event=event, ended_at=datetime.now(UTC))
        ledger.record_step(run, record)
    return record


def confirm_live(host: Host, run: Run) -> None:
    with host.ledger.read() as ledger:
        current = ledger.run(run.id)
    if current.status is not Status.RUNNING or current.token != run.token:
        raise Superseded
