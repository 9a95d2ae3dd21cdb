"""The ledger remembers each `formerly=` that has run, so a history survives when that edit is removed or reverted.

Two names stay one job or step until they are seen to part. A step's ids part when the job has a step for each. A job's
names part when it runs without `formerly=`, since nothing shows whether another job has taken the old name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from eltmaestro_provider.state.ledger.reader import LedgerReader
from eltmaestro_provider.state.ledger.records import StepRecord
from eltmaestro_provider.state.ledger.tables import renames
from eltmaestro_provider.state.ledger.writer import LedgerWriter

_OF_JOBS = ""
_NEVER = datetime.max.replace(tzinfo=UTC)


class _Rename(NamedTuple):
    job: str
    former: str
    present: str
    parted_at: datetime | None = None


def _stored(ledger: LedgerReader, jobs: Collection[str]) -> list[_Rename]:
    return list(map(_Rename._make, ledger.connection.execute(sa.select(renames).where(renames.c.job.in_(jobs)))))


class _Links:
    """A link leads from a name to one whose history it shares, up to some time."""

    def __init__(self, stored: Iterable[_Rename], *, forward: bool, back: bool) -> None:
        self._from: dict[str, list[tuple[str, datetime]]] = defaultdict(list)
        for each in stored:
            if forward and each.parted_at is None:
                self._from[each.former].append((each.present, _NEVER))
            if back:
                self._from[each.present].append((each.former, each.parted_at or _NEVER))

    def reached(self, starts: Mapping[str, datetime]) -> dict[str, datetime]:
        found, pending = dict(starts), list(starts)
        while pending:
            name = pending.pop()
            for other, until in self._from[name]:
                until = min(until, found[name])
                if other not in found or until > found[other]:
                    found[other] = until
                    pending.append(other)
        return found

    def of_one(self, name: str) -> list[str]:
        return [other for other, until in self.reached({name: _NEVER}).items() if until == _NEVER]


def all_job_names(ledger: LedgerReader, names: Sequence[str]) -> list[str]:
    """Add to a job's present and former names those that it had before a rename was reverted.

    Links lead only forward, since two jobs that name the same former one have each a history of their own.
    """
    later = _Links(_stored(ledger, [_OF_JOBS]), forward=True, back=False).of_one(names[0])
    return list(dict.fromkeys((*names, *later)))


def all_step_ids(ledger: LedgerReader, jobs: Sequence[str], ids: Sequence[str], present: Collection[str]) -> list[str]:
    """Add to a step's present and former ids the others that it has had. `present` has the ids of the job's tasks."""
    linked = _Links(_stored(ledger, jobs), forward=True, back=True).of_one(ids[0])
    is_shared = any(other in present for other in linked[1:])
    return list(ids if is_shared else dict.fromkeys((*ids, *linked)))


def note_renames(ledger: LedgerWriter, names: Sequence[str], former_ids: Mapping[str, Sequence[str]]) -> None:
    """Store what the file of a job that is beginning says. `former_ids` has an entry for each of its tasks."""
    job, now, of_jobs = names[0], datetime.now(UTC), _stored(ledger, [_OF_JOBS])
    wanted = {each[:3]: each.parted_at or now for each in of_jobs if each.present == job}
    of_steps = _stored(ledger, all_job_names(ledger, names))
    stored = {each[:3]: each.parted_at for each in (*of_jobs, *of_steps)}
    declared = [_Rename(job, former, step) for step, formers in former_ids.items() for former in formers]
    joined = [*(each for each in of_steps if each.parted_at is None), *declared]
    links = _Links(joined, forward=True, back=True)
    shared: dict[str, bool] = {}
    for each in joined:
        if each.present not in shared:
            linked = links.of_one(each.present)
            shared |= dict.fromkeys(linked, sum(step in former_ids for step in linked) > 1)
    parted_at: dict[tuple[str, str, str], datetime | None] = {
        **wanted,
        **{(_OF_JOBS, former, job): None for former in names[1:]},
        **{each[:3]: (stored.get(each[:3]) or now) if shared[each.present] else None for each in joined},
    }
    for key in sorted(parted_at):
        if key not in stored or stored[key] != parted_at[key]:
            ledger.put(renames, **_Rename(*key, parted_at[key])._asdict())


def completions_by_any_name(
    ledger: LedgerReader, job: str, step: str, since: datetime | None, limit: int | None
) -> list[StepRecord]:
    """Return a step's latest completions, with those under a name that it has parted from, up to that time."""
    of_jobs = _stored(ledger, [_OF_JOBS])
    later = _Links(of_jobs, forward=True, back=False).reached({job: _NEVER})
    jobs = _Links(of_jobs, forward=False, back=True).reached(later)
    steps = _Links(_stored(ledger, jobs), forward=True, back=True).reached({step: _NEVER})
    found = [
        record
        for known in ledger.jobs_named(list(jobs))
        for step_id, until in steps.items()
        for record in ledger.completions([known.id], [step_id], since, limit, min(until, jobs[known.name]))
    ]
    found.sort(key=lambda record: record.ended_at or _NEVER)
    return found[-limit:] if limit else found
