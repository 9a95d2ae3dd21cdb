"""Works out when a job should have run, and how far it should be loaded by now."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TypeVar

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.scheduling import cron_of
from eltmaestro_provider.run.begin.freezing import lag_of
from eltmaestro_provider.run.call import Call, calling_step
from eltmaestro_provider.state.ledger.records import Run
from eltmaestro_provider.ui.past_runs import StoredJobs
from eltmaestro_provider.windows import names
from eltmaestro_provider.windows.compute import LoadedThrough, loaded_through_at
from eltmaestro_provider.windows.cycles import CONTINUOUS, DEFAULT_CYCLE, Cron, Cycle, CycleCatalog
from eltmaestro_provider.windows.walltime import SECOND, Grain, instant_of, wall_time

# A run needs a while to be queued and to begin, and is not missed until then.
_GRACE = timedelta(minutes=10)
_LATEST_START = timedelta(hours=1)
_MOST_CACHED = 10_000

_Value = TypeVar("_Value")
_JobKey = tuple[str | None, ...]


@dataclass(frozen=True)
class JobSchedule:
    """A job is expected at each firing of its cron or, if it has none, `lag` after each boundary of its cycle."""

    cron: Cron | None = None
    lag: timedelta = timedelta()
    is_punctual: bool = False
    """Airflow starts a punctual job at each boundary. Another is expected as long after one as it last came."""


@dataclass(frozen=True)
class MissedRuns:
    first: datetime
    last: datetime
    """These are the wall times at which the first and the last of the runs were due."""
    start: datetime
    end: datetime
    """These bound the time whose rows the runs would have loaded."""


class Firings:
    """These are the wall times at which runs are due after a given run. Those of a cycle do not include the lag."""

    def __init__(self, last: Run, schedule: JobSchedule, cycle: Cycle) -> None:
        self._last, self._schedule, self._cycle = last, schedule, cycle
        self._times, self._zone = schedule.cron or cycle, last.frozen.zone
        self._shift = timedelta() if schedule.cron else schedule.lag

    @classmethod
    def after(cls, last: Run, schedule: JobSchedule, cycles: CycleCatalog) -> Firings | None:
        """Return None if the job has no times at which it is due."""
        if schedule.cron or last.frozen.cycle.code not in (DEFAULT_CYCLE, CONTINUOUS):
            with suppress(EltError):  # The site may no longer define the cycle.
                return cls(last, schedule, cycles.cycle(last.frozen.cycle))
        return None

    def _wall(self, instant: datetime) -> datetime:
        return wall_time(instant - self._shift, self._zone)

    def _clock(self, firing: datetime) -> datetime:
        return instant_of(firing, self._zone) + self._shift

    def loads(self, firing: datetime) -> LoadedThrough:
        """Return how far a run of that firing loads. This is a run's own arithmetic, so the two agree on any day."""
        return loaded_through_at(self._clock(firing), self._zone, self._cycle, None, self._schedule.lag)

    def window_end(self, firing: datetime) -> datetime:
        return self.loads(firing).validity_end

    def latest(self, now: datetime) -> datetime:
        """Return the latest firing whose run should have begun."""
        came = self._wall(self._last.frozen.clock)
        is_punctual = self._schedule.cron or self._schedule.is_punctual
        delay = timedelta() if is_punctual else came - self._times.floor(came)
        begun_by = now - _GRACE
        # When the clocks change, the delay may be meant in wall time or in elapsed time, so the run is given both.
        firing = self._times.floor(min(self._wall(begun_by) - delay, self._wall(begun_by - delay)))
        # A firing that daylight saving skips comes later by the length of the jump.
        return firing if self._clock(firing) <= begun_by else self._times.floor(firing - SECOND)

    def missed_by(self, now: datetime) -> MissedRuns | None:
        return self._missed_before(self._times.following(self.latest(now)))

    def missed_before(self, run: Run) -> MissedRuns | None:
        """A run stands for the firing before it, unless it came so much later that it has another window."""
        came = self._wall(run.frozen.clock)
        firing = self._times.floor(came)
        is_own = came - firing <= _LATEST_START or self.window_end(firing) == self.window_end(came)
        return self._missed_before(firing if is_own else self._times.following(firing))

    def _missed_before(self, firing: datetime) -> MissedRuns | None:
        came = self._wall(self._last.frozen.clock)
        first = self._times.following(came)
        # A time that daylight saving skips is the same instant as the one that the clock jumps to.
        if self._clock(first) >= self._clock(firing):
            return None
        last = self._times.floor(firing - SECOND)
        # A run that a followed job held back was there for its boundary, though its window ends before it.
        start = max(self._last.frozen.windows.computed[names.VALIDITY.end], self.window_end(came))
        first_due, last_due = (wall_time(self._clock(each), self._zone) for each in (first, last))
        return MissedRuns(first_due, last_due, start, max(start, self.window_end(last)))


# A version never changes, and reading one costs more than all the rest of a job's row in the list.
_SCHEDULES: dict[_JobKey, JobSchedule] = {}
_GRAINS: dict[_JobKey, list[Grain]] = {}


def _cached(cache: dict[_JobKey, _Value], jobs: StoredJobs, run: Run, read: Callable[[Call], _Value]) -> _Value:
    key = _key_of(jobs, run)
    if (found := cache.get(key)) is None:
        if len(cache) >= _MOST_CACHED:
            cache.clear()
        found = cache[key] = read(jobs.call_of(run))
    return found


def _key_of(jobs: StoredJobs, run: Run) -> _JobKey:
    return (*_key_of(jobs, jobs.ledger.run(run.parent_id)), calling_step(run)) if run.parent_id else (run.version,)


def _written_schedule(call: Call) -> JobSchedule:
    top = call.chain[0].job
    return JobSchedule(cron_of(top), lag_of(top), bool(top.head.schedule and top.head.schedule.cycle))


def _used_grains(call: Call) -> list[Grain]:
    used = call.tasks.uses(call.path).names
    return [grain for grain in Grain if any(names.cutoff(scope, grain).end in used for scope in names.SCOPES)]


@dataclass(frozen=True)
class Schedules:
    """These are the schedules that one job has had. `summary` is the present one, as Airflow words it."""

    jobs: StoredJobs
    summary: str
    is_written_in_python: bool = False

    def at(self, run: Run) -> JobSchedule:
        """Return the schedule that the run's batch had then. That of a DAG in Python is not kept with its versions."""
        return self.present(run) if self.is_written_in_python else self._written(run)

    def present(self, last: Run) -> JobSchedule:
        """Return the schedule that the DAG has now. A child has no DAG in its batch, so it keeps that of its run."""
        written = self._written(last)
        if last.parent_id:
            return written
        with suppress(EltError):
            return replace(written, cron=Cron.parse(self.summary))
        return replace(written, cron=None, is_punctual=self.summary.partition(" ")[0] == last.frozen.cycle.code)

    def _written(self, run: Run) -> JobSchedule:
        with suppress(EltError):  # The version may name a calendar or a step that the site no longer has.
            return _cached(_SCHEDULES, self.jobs, run, _written_schedule)
        return JobSchedule()

    def due_through(self, last: Run, now: datetime) -> datetime:
        """Return how far the job would be loaded if every run so far had come and succeeded."""
        due = last.due_through
        if firings := Firings.after(last, self.present(last), self.jobs.site.cycles):
            loaded = firings.loads(firings.latest(now))
            if (end := loaded.validity_end) > due:
                with suppress(EltError):
                    grains = _cached(_GRAINS, self.jobs, last, _used_grains)
                    end = min([end, *map(loaded.cutoff_end, grains)])
            due = max(due, end)
        return due
