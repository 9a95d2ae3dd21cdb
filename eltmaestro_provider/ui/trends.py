"""Plots the results of each test of a job over its latest runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from eltmaestro_provider.job.model import Job
from eltmaestro_provider.run.step_records import declared_tests, tests_of
from eltmaestro_provider.state.ledger.records import Run, TestResult
from eltmaestro_provider.state.ledger.report_reader import ReportReader

WIDTH, HEIGHT = 200, 32
_INSET = 5


@dataclass(frozen=True)
class Point:
    run: Run
    result: TestResult
    x: float
    y: float
    is_number: bool


def trends(ledger: ReportReader, job: Job, runs: Sequence[Run]) -> dict[str, list[Point]]:
    """Return each test's points, oldest first, in the order of the job's steps. The runs are given newest first."""
    order = {task_id: number for number, task_id in enumerate(job.plan.tasks) if declared_tests(job, task_id)}
    present = _present_ids(job)
    records = ledger.records_of([run.id for run in runs], [name for name in present if present[name] in order])
    results: dict[str, list[tuple[Run, TestResult]]] = defaultdict(list)
    for run in runs:
        for result in tests_of(sorted(records[run.id], key=lambda record: order[present[record.step_id]])):
            results[_present_name(job, result.name)].append((run, result))
    return {name: _points(found[::-1]) for name, found in results.items()}


def _present_ids(job: Job) -> dict[str, str]:
    """Map each present and former id of a step to the present one."""
    ids: dict[str, str] | None = job.memo.get("present ids")
    if ids is None:
        ids = job.memo["present ids"] = {name: step.id for step in job.steps for name in (*step.formerly, step.id)}
    return ids


def _present_name(job: Job, name: str) -> str:
    """A test's name starts with the ids of the steps that lead to it, any of which may have been renamed since."""
    first, dot, rest = name.partition(".")
    step_id = _present_ids(job).get(first, first)
    return step_id + dot + (_present_name(job.children[step_id], rest) if step_id in job.children else rest)


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text or "")):
            return number
    return None


def _points(results: Sequence[tuple[Run, TestResult]]) -> list[Point]:
    values = [_number(result.actual) for _, result in results]
    numbers = [value for value in values if value is not None]
    low, high = min(numbers, default=0), max(numbers, default=0)
    step = (WIDTH - 2 * _INSET) / max(len(results) - 1, 1)
    points = []
    for index, ((run, result), value) in enumerate(zip(results, values, strict=True)):
        share = 0.5 if value is None or low == high else (value - low) / (high - low)
        x = WIDTH - _INSET - step * (len(results) - 1 - index)
        y = HEIGHT - _INSET - share * (HEIGHT - 2 * _INSET)
        points.append(Point(run, result, round(x, 1), round(y, 1), value is not None))
    return points
