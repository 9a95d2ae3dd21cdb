import html
import re
from datetime import UTC, datetime

import pytest


class Tab:
    """The page's own routes over the world's ledger. It stands in for Airflow's sign-in and database."""

    def __init__(self, world, patch):
        from airflow.api_fastapi.core_api.security import get_user
        from fastapi.testclient import TestClient

        from eltmaestro_provider.ui import access, app, canvas_data, job_list, overview

        self.world, self.client = world, TestClient(app.app)
        self.now = "2026-12-31 12:00"
        self.refused, self.hidden, self.is_paused = set(), set(), False
        tab = self

        class Clock(datetime):
            @classmethod
            def now(cls, zone=None):
                return datetime.fromisoformat(tab.now).replace(tzinfo=UTC)

        patch.setitem(app.app.dependency_overrides, get_user, lambda: None)
        patch.setattr(access.DagRights, "_may", lambda rights, _, entity: self._may(rights.dag_id, entity))
        patch.setattr(access, "readable_jobs", lambda _, names: set(names) - self.hidden)
        patch.setattr(job_list, "import_faults", dict)
        for modules, name, value in (
            ((access, job_list), "job_dags", self._dags),
            ((access, job_list), "known_dag_ids", lambda **_: {dag.id for dag in self._dags()}),
            ((app, job_list), "sees_import_errors", lambda _: True),
            ((canvas_data,), "is_unfinished", lambda *_: True),
            ((canvas_data,), "logs_of", lambda *_: []),
            ((overview, job_list), "datetime", Clock),
        ):
            for module in modules:
                patch.setattr(module, name, value)

    def _may(self, dag_id, entity):
        """`refused` has entities such as `RUN`, and `MAIN.RUN` for one DAG."""
        return entity is None or self.refused.isdisjoint((entity.name, f"{dag_id}.{entity.name}"))

    def _dags(self, only=None, also=()):
        from eltmaestro_provider.dags.builder import build_dag
        from eltmaestro_provider.hooks.settings import read_site
        from eltmaestro_provider.job.loader import load_job
        from eltmaestro_provider.ui.metadata import JobDag

        loader, found = self.world.write("eltmaestro_jobs.py", ""), []
        for path in self.world.folder.glob(f"{only or '*'}.xml"):
            dag = build_dag(load_job(path, read_site()))
            summary = getattr(dag.timetable, "expression", None) or getattr(dag.timetable, "summary", "None")
            found.append(JobDag(dag.dag_id, "", loader, self.is_paused, summary, None, sorted(dag.tags)))
        return found

    def get(self, path, status=200):
        answer = self.client.get(path)
        assert answer.status_code == status, answer.text
        return answer

    def text(self, path):
        """What a person reads there."""
        return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", self.get(path).text).split()))


@pytest.fixture
def tab(duck, monkeypatch):
    return Tab(duck, monkeypatch)
