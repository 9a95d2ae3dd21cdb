"""Report what became of each step of a script, as text for the log and as JSON for the ledger."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from eltmaestro_provider.easy_sql.parsing import ScriptStep

_LONGEST_VALUE = 200
_LONGEST_STORED = 4000


class StepStatus(StrEnum):
    NOT_STARTED = "NOT_STARTED"
    SKIPPED = "SKIPPED"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"


@dataclass
class ScriptStepReport:
    step: ScriptStep
    status: StepStatus = StepStatus.NOT_STARTED
    sql: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    rows: int | None = None
    messages: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return (self.ended_at - self.started_at).total_seconds() if self.started_at and self.ended_at else 0.0


def row_as_text(names: Sequence[str], row: Sequence[Any]) -> str:
    return ", ".join(f"{name}={_value_as_text(value)}" for name, value in zip(names, row, strict=True))


def _value_as_text(value: object) -> str:
    """A long value is left out whole, since half a secret could not be masked. Control characters are escaped."""
    text = "NULL" if value is None else str(value)
    if len(text) > _LONGEST_VALUE:
        return f"({len(text):,} characters)"
    return repr(text) if isinstance(value, str) or not text.isprintable() else text


def _shares(reports: Sequence[ScriptStepReport]) -> list[float]:
    total = sum(report.seconds for report in reports)
    return [report.seconds / total if total else 0.0 for report in reports]


def as_text(reports: Sequence[ScriptStepReport]) -> str:
    lines = ["---- Easy SQL report ----"]
    for report, share in zip(reports, _shares(reports), strict=True):
        step, start, end = report.step, report.started_at, report.ended_at
        times = f", {start:%H:%M:%S} to {end:%H:%M:%S}, {report.seconds:.3f} s, {share:.0%}" if start and end else ""
        lines.append(f"{step.id} {step.target} ({step.where}): {report.status}{times}")
        if sql := report.sql.strip():
            lines.append(textwrap.indent(sql, "  | "))
        lines += (textwrap.indent(message, "  ") for message in report.messages)
    return "\n".join(lines)


def as_json(reports: Sequence[ScriptStepReport], mask: Callable[[str], str]) -> list[dict[str, Any]]:
    def stored(text: str) -> str:
        masked = mask(text).replace("\0", "")
        return masked if len(masked) <= _LONGEST_STORED else masked[:_LONGEST_STORED] + "..."

    return [
        {
            "id": report.step.id,
            "target": stored(str(report.step.target)),
            "place": str(report.step.where),
            "status": report.status.value,
            "sql": stored(report.sql),
            "started_at": report.started_at and report.started_at.isoformat(),
            "ended_at": report.ended_at and report.ended_at.isoformat(),
            "share": round(share, 4),
            "rows": report.rows,
            "messages": stored("\n".join(report.messages)),
        }
        for report, share in zip(reports, _shares(reports), strict=True)
    ]
