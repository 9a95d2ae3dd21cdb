"""What the page and the designer are told of a job's latest run."""

from contextlib import contextmanager

from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.ui.diagram import diagram_of
from eltmaestro_provider.ui.past_runs import StoredJobs
from eltmaestro_provider.ui.step_report import step_report


@contextmanager
def last_call(world, job="MAIN"):
    with read_ledger(site := read_site()) as ledger:
        yield ledger, StoredJobs(ledger, site, world.folder).call_of(ledger.last_run([job]))


def by_key(diagram):
    """Return the steps of a diagram, with those of its children and loops."""
    found = {}
    for step in diagram.steps:
        found |= {step.key: step} | (by_key(step.inner) if step.inner else {})
    return found


def drawn(world):
    with last_call(world) as (ledger, call):
        return by_key(diagram_of(call.job, ledger, call.run))


def report(world, key, task=None):
    with last_call(world) as (ledger, call):
        return step_report(ledger, call.job, call, key, task, with_definition=False)
