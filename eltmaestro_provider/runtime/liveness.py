"""One live run a job: waiting for one that is alive, and closing one that is not."""

from __future__ import annotations

import logging
from datetime import UTC, datetime, timedelta

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.ledger.records import JobRecord, Run, Status
from eltmaestro_provider.ledger.writer import Writer
from eltmaestro_provider.runtime.host import Host

log = logging.getLogger(__name__)


class Busy(EltError):
    """Another run of the job is live."""


def make_way(host: Host, ledger: Writer, job: Job) -> JobRecord:
    """Lock the job, and see that it has no live run under any of its names."""
    record = ledger.lock_job(job.name)
    for known in ledger.jobs_named(job.names):
        if known.live_run_id is None:
            continue
        live = ledger.run(known.live_run_id)
        top = live
        while top.parent_id is not None:
            top = ledger.run(top.parent_id)
        if top.status is Status.RUNNING and _is_alive(host, top, max(top.active_at, live.active_at)):
            driver = f"DAG run {top.owner.dag_run_id} of {top.owner.dag_id}" if top.owner.dag_id else "eltmaestro run"
            raise Busy(f"{known.name} is already running: run {live.id}, under {driver}", "wait for it, or stop it")
        log.warning("Run %d of %s was left unfinished, and is closed as TERMINATED", live.id, known.name)
        ledger.close_run(live, Status.TERMINATED, "it was left unfinished, and a later run closed it")
    return record


def _is_alive(host: Host, run: Run, active_at: datetime) -> bool:
    if run.owner.dag_id is None:
        return host.ledger.is_present(run.owner.key)
    live = host.is_dag_run_live(run.owner)
    if live is None:
        return datetime.now(UTC) - active_at < timedelta(seconds=host.site.abandoned_after_seconds)
    return live
