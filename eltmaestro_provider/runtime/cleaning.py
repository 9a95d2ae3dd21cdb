"""Removing the tables that steps stored for the tasks of a run."""

from __future__ import annotations

import logging

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.stand_ins import stand_in_context, stand_in_resolver
from eltmaestro_provider.runtime.call import Call
from eltmaestro_provider.runtime.host import Host
from eltmaestro_provider.runtime.scopes import Sessions
from eltmaestro_provider.steps.base.step import RowStep
from eltmaestro_provider.variables.scope import Scope

log = logging.getLogger(__name__)


def clean_up(host: Host, call: Call) -> None:
    """While the run is still live, so that no other run's tables can be among them."""
    job = call.job
    shared = [step for step in job.steps if isinstance(step, RowStep) and step.id in job.plan.shared_sources]
    if not shared:
        return
    resolver = stand_in_resolver(job)
    context = stand_in_context(
        job, resolver.within(Scope(*resolver.scope.layers, external=host.connections.external)), {}
    )
    try:
        with Sessions(host, job, Cancellation()) as sessions:
            for step in shared:
                step.clean_up(context, job.name, lambda: sessions.get(None))
    except EltError as error:
        log.warning(
            "The run's intermediate tables are left for the next run to remove: %s", host.secrets.mask(str(error))
        )
