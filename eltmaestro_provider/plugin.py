"""Registers the timetable. Airflow ignores a provider's own `plugins` list by default, so this is an entry point."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin

from eltmaestro_provider.timetables.cycle import CycleTimetable


class EltMaestroPlugin(AirflowPlugin):
    name = "eltmaestro"
    timetables = [CycleTimetable]  # noqa: RUF012
