"""What the watchers share: they look once, and give up their worker until the next look."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from eltmaestro_provider.elements.fields import attribute
from eltmaestro_provider.elements.kinds import DURATION, choice
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.context import RunContext
from eltmaestro_provider.steps.base.step import OnConnection, Outcome

MAX_WATCHED_ROWS = 100_000
_LAST_LOOK = timedelta(minutes=1)


class OnTimeout(StrEnum):
    FAIL = "fail"
    SKIP = "skip"
    SUCCEED = "succeed"


@dataclass(frozen=True, kw_only=True)
class Watcher(OnConnection):
    is_timed = False
    interval: timedelta = attribute(DURATION, "The wait between looks.", timedelta(minutes=1))
    timeout: timedelta = attribute(DURATION, "How long to keep looking.", timedelta(hours=1))
    on_timeout: OnTimeout = attribute(choice(OnTimeout), "What the step does when time is up.", OnTimeout.FAIL)

    @abstractmethod
    def look(self, context: RunContext) -> str | None:
        """What was found, or None."""

    def run(self, context: RunContext) -> Outcome:
        # A look that hangs must not outlast the watch, but the last one still needs its chance.
        with context.cancellation.after(max(self.timeout - context.waited, _LAST_LOOK)):
            found = self.look(context)
        if found:
            return Outcome(note=found)
        if context.waited < self.timeout:
            return Outcome(wait=min(self.interval, self.timeout - context.waited))
        cause = f"what it watches for did not come within its timeout of {self.timeout}"
        if self.on_timeout is OnTimeout.FAIL:
            raise EltError(cause, "raise timeout=, or set onTimeout")
        return Outcome(note=cause, skipped=self.on_timeout is OnTimeout.SKIP)
