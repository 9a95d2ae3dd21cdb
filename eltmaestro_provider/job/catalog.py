"""The catalog of variables: which scope holds each, and in what order the scopes answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from eltmaestro_provider.job.model import Setup
from eltmaestro_provider.steps.base.markers import WATERMARKS
from eltmaestro_provider.variables.scope import Layer, Scope, Value
from eltmaestro_provider.windows.compute import Times
from eltmaestro_provider.windows.walltime import EPOCH, format_time

PREDEFINED = {
    name: Value(text, written=True)
    for name, text in {"STRLEN": "128", "CHARLEN": "16", "PRECISION": "16", "SCALE": "4"}.items()
}
FROM_CONNECTION = ("SYSTEM_DEFAULT_DATABASE", "SYSTEM_DEFAULT_SCHEMA")


@dataclass(frozen=True)
class Facts:
    """What the engine knows of one run of a job."""

    batch_name: str
    batch_id: int
    run_number: int
    job_id: int
    clock: datetime
    times: Times
    changed: Layer = field(default_factory=dict)
    """Job variables that were set at the trigger."""
    from_connection: Layer = field(default_factory=dict)


def time_values(times: Times) -> dict[str, Value]:
    return {name: Value(format_time(wall)) for name, wall in times.items()}


def computed_values(job: Setup, facts: Facts) -> dict[str, Value]:
    date, timestamp = facts.clock.date().isoformat(), format_time(facts.clock)
    texts: Mapping[str, object] = {
        "BATCH_NAME": facts.batch_name,
        "BATCH_ID": facts.batch_id,
        "BATCH_RUN_NUMBER": facts.run_number,
        "BATCH_HIGHDATE": "9999-12-31",
        "JOB_NAME": job.name,
        "JOB_ID": facts.job_id,
        "JOB_TYPE": job.platform.code,
        **dict.fromkeys(("PLATFORM_ID", "MAESTROID"), job.head.platform_id or ""),
        **dict.fromkeys(("CURRENT_DATE", "PROCESSED_DATE"), date),
        **dict.fromkeys(("CURRENT_TIMESTAMP", "PROCESSED_TIMESTAMP"), timestamp),
        **dict.fromkeys(WATERMARKS, format_time(EPOCH)),
        "FILE_WATERMARK": 0,
    }
    return {name: Value(str(text)) for name, text in texts.items()} | time_values(facts.times)


def job_scope(job: Setup, facts: Facts, external: Callable[[str], Value]) -> Scope:
    return Scope(
        computed_values(job, facts),
        facts.changed,
        job.variables,
        facts.from_connection,
        job.site.system(job.platform),
        job.site.environment,
        PREDEFINED,
        external=external,
    )
