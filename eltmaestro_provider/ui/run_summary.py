"""Says how a run ended, in the same words for the commands and for the designer."""

from __future__ import annotations

from datetime import datetime

from eltmaestro_provider.state.ledger.records import Run, Status
from eltmaestro_provider.windows.names import VALIDITY
from eltmaestro_provider.windows.walltime import EPOCH, format_time


def outcome_line(run: Run) -> str:
    summary = f"Run {run.id} {status_text(run)}: window {window_text(run)}"
    if run.status is Status.COMPLETE and not run.counts_as_success:
        summary += ", not counted as a last success"
    if ended_behind(run):
        summary += f"; {how_far_loaded(run)}"
    return summary


def ended_behind(run: Run) -> bool:
    return run.status is Status.COMPLETE and run.is_behind


def status_text(run: Run) -> str:
    return f"{run.status}, behind" if ended_behind(run) else run.status


def loaded_until(through: datetime | None) -> str | None:
    """Format the time, or return None if nothing is loaded."""
    return format_time(through) if through and through > EPOCH else None


def how_far_loaded(run: Run) -> str:
    if until := loaded_until(run.loaded_through):
        return f"loaded until {until}"
    # A run that does not count may have written rows, and its job may have no table at all.
    return "a table has nothing loaded" if run.counts_as_success else "no window counts as loaded for the job yet"


def window_text(run: Run) -> str:
    start, end = (format_time(run.frozen.windows.times[name]) for name in VALIDITY)
    return f"[{start}, {end})"
