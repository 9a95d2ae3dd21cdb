"""A job together with one of its runs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from eltmaestro_provider.job.files import JobFiles
from eltmaestro_provider.job.loader import read_job
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.row_flow import RowFlow
from eltmaestro_provider.ledger.records import Owner, Run, Status
from eltmaestro_provider.loading.receipts import Superseded
from eltmaestro_provider.runtime.host import Host
from eltmaestro_provider.runtime.liveness import make_way


@dataclass(frozen=True)
class Call:
    job: Job
    run: Run

    @cached_property
    def row_flow(self) -> RowFlow:
        return RowFlow(self.job)


def find_call(host: Host, owner: Owner, folder: Path) -> Call | None:
    """The owner's run, with the job as it was when the run began. `folder` is where the job is on this worker."""
    with host.ledger.read() as ledger:
        run = ledger.run_with_key(owner.key)
        if run is None or run.version is None:
            return None
        main_file, stored = ledger.version(run.version)
    return Call(read_job(JobFiles(folder, stored), main_file, host.site), run)


def made_live(host: Host, call: Call) -> Call:
    """The call, reopened if it had ended. A task of an ended DAG run starts only because a person cleared it."""
    if call.run.status is Status.RUNNING:
        return call
    if call.run.owner.dag_id is None:
        raise Superseded
    with host.ledger.write() as ledger:
        ledger.lock_job(call.job.name)
        run = ledger.run(call.run.id)
        if run.status is not Status.RUNNING:
            make_way(host, ledger, call.job)
            run = ledger.reopen_run(run)
    return replace(call, run=run)
