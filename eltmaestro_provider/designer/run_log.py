"""A `RunLog` keeps the end of what one run has logged, and gives each reader the lines that it has not seen."""

from __future__ import annotations

import threading
import uuid
from collections import deque
from itertools import islice

from eltmaestro_provider.designer.run_messages import RunLogLine
from eltmaestro_provider.ui.words import counted

MAX_LINES = 10_000
MAX_CHARACTERS = 2_000_000


class RunLog:
    def __init__(self) -> None:
        self.id = uuid.uuid4().hex
        self._lines: deque[RunLogLine] = deque()
        self._dropped = self._characters = 0
        self._lock = threading.Lock()

    def add(self, line: RunLogLine) -> None:
        with self._lock:
            self._lines.append(line)
            self._characters += len(line.text)
            while len(self._lines) > MAX_LINES or self._characters > MAX_CHARACTERS:
                self._characters -= len(self._lines.popleft().text)
                self._dropped += 1

    def since(self, number: int) -> tuple[list[RunLogLine], int]:
        """Return the lines from this one on, and the number of the next. A warning stands for any that are gone."""
        with self._lock:
            missed, end = self._dropped - number, self._dropped + len(self._lines)
            lines = list(islice(self._lines, min(max(0, -missed), len(self._lines)), None))
        if missed > 0:
            text = f"... {counted(missed, 'line')} left out, since only the end of a long log is kept"
            lines.insert(0, RunLogLine(lines[0].time, "warning", text, None))
        return lines, end
