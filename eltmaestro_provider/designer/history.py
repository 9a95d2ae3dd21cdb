"""A job or a step that takes a name with a history goes on from that history, and so skips the rows before it.

These functions ask the ledger for such names. A ledger that is down must not keep anyone from editing jobs.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Collection, Sequence

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.ledger import read_ledger
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.state.ledger.report_reader import ReportReader

log = logging.getLogger(__name__)

OPENING_SECONDS = 0.9
"""Opening or saving a job waits no longer than this for the ledger."""
NAMING_SECONDS = 15
"""A new name is worth a longer wait, since a wrong one loses rows."""


def used_ids(job_names: Sequence[str], seconds: float) -> list[str]:
    """Return the step ids that have a history under any of these names of a job."""
    return _ask(lambda ledger: ledger.task_ids(ledger.job_ids(job_names)), seconds) if job_names else []


def require_no_history(name: str) -> None:
    if _ask(lambda ledger: [job.name for job in ledger.jobs_named([name])], NAMING_SECONDS):
        cause = f"another job has run as {name}, and this one would go on from that job's checkpoints"
        raise EltError(cause, "choose another name")


def _ask(question: Callable[[ReportReader], Collection[str]], seconds: float) -> list[str]:
    """Connecting cannot be cut short, so a thread asks, and is left to end by itself if it takes too long."""
    answers: list[Collection[str]] = []

    def read() -> None:
        try:
            with read_ledger(read_site()) as ledger:
                answers.append(question(ledger))
        except EltError as error:
            log.warning("The ledger cannot say which names have a history: %s", error)

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        log.warning("The ledger has not said within %g s which names have a history", seconds)
    return sorted(answers[0]) if answers else []
