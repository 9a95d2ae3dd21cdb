"""Beginning a run."""

from __future__ import annotations

import logging
from datetime import datetime

from eltmaestro_provider.job.checks import check_job
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.runtime.call import Call, find_call, made_live
from eltmaestro_provider.runtime.freezing import freeze, log_overrides, refuse_old_overwrite, with_override_file
from eltmaestro_provider.runtime.host import Host, Invocation
from eltmaestro_provider.runtime.liveness import make_way
from eltmaestro_provider.runtime.scopes import run_resolver
from eltmaestro_provider.runtime.trigger import parse_trigger
from eltmaestro_provider.steps.base.variable_name import COMPUTED
from eltmaestro_provider.variables.scope import Scope

log = logging.getLogger(__name__)


def begin(host: Host, invocation: Invocation, job: Job, clock: datetime) -> Call:
    """Open the owner's run or, if it has one, take that up again with the values it had."""
    call = find_call(host, invocation.owner, job.files.folder)
    call = made_live(host, call) if call else _open(host, invocation, job, clock)
    run = call.run
    log.info("Run %d of %s, cycle %s, zone %s", run.id, job.name, run.frozen.cycle.code, run.frozen.reach.zone.key)
    log_overrides(run.frozen)
    log_variables(run_resolver(host, invocation, call.job, run.frozen, (run.job_id, run.id), {}).scope)
    return call


def _open(host: Host, invocation: Invocation, job: Job, clock: datetime) -> Call:
    check_job(job, host.connections.check).sound_job()
    trigger = parse_trigger(invocation.conf, job)
    with host.ledger.write() as ledger:
        record = make_way(host, ledger, job)
        frozen = freeze(ledger, job, clock, trigger)
        refuse_old_overwrite(ledger, job, frozen)
        frozen = with_override_file(frozen, job, consume=True)
        if job.cycle:
            ledger.store_cycle(record.id, job.cycle)
        version = ledger.store_version(record.id, job.file, job.files.stored())
        return Call(job, ledger.open_run(record.id, invocation.owner, frozen, version))


def log_variables(scope: Scope) -> None:
    shown = sorted(name for name in COMPUTED if name.startswith(("BATCH_", "JOB_")) and name in scope)
    lines = (f"  ${name:<37} {scope[name].text}" for name in shown)
    log.info("%s", "\n".join(("---- Runtime variables ----", *lines)))
