"""A job as a DAG."""

from __future__ import annotations

from datetime import UTC, datetime

from airflow.sdk import DAG, CronTriggerTimetable

from eltmaestro_provider.dags.tasks import add_tasks
from eltmaestro_provider.job.model import Job


def build_dag(job: Job) -> DAG:
    head = job.head
    dag = DAG(
        dag_id=job.name,
        description=head.description[:2000] or None,
        tags={*head.tags, "eltmaestro"},
        schedule=_schedule(job),
        start_date=datetime(1970, 1, 2, tzinfo=UTC),
        # After an outage, one run's window covers the whole gap.
        catchup=False,
        max_active_runs=1,
    )
    add_tasks(dag, job)
    return dag


def _schedule(job: Job) -> CronTriggerTimetable | None:
    schedule = job.head.schedule
    if schedule is None:
        return None
    cron = schedule.cron or job.site.calendars[schedule.calendar or ""]
    return CronTriggerTimetable(cron.expression, timezone=job.zone.key)
