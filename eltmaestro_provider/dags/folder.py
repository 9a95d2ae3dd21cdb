"""A folder of jobs as DAGs. The two files that `eltmaestro init` writes call these functions.

They are two because one import error makes every DAG of its file stale.
"""

from __future__ import annotations

from pathlib import Path

from airflow.sdk import DAG, get_parsing_context

from eltmaestro_provider.dags.builder import build_dag
from eltmaestro_provider.errors import EltError, Faults, collected
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.checks import check_files
from eltmaestro_provider.job.folder import job_files
from eltmaestro_provider.job.loader import load_job


def load_dags(folder: Path) -> dict[str, DAG]:
    """The folder's readable jobs, by name. On a worker, only the one whose task is running."""
    site = read_site()
    wanted = get_parsing_context().dag_id
    dags: dict[str, DAG] = {}
    for path in job_files(folder, stop_at_loaders=True):
        if wanted and wanted.encode() not in path.read_bytes().replace(b"\0", b""):
            continue
        with collected([]):  # `raise_faults` reports it.
            job = load_job(path, site)
            if job.name not in dags and wanted in (None, job.name):
                dags[job.name] = build_dag(job)
        if wanted in dags:
            break
    return dags


def raise_faults(folder: Path) -> None:
    """Raise the faults of every job in the folder, for Airflow to show as an import error."""
    faults: list[EltError] = []
    for findings in check_files(job_files(folder, stop_at_loaders=True), read_site()):
        faults += findings.faults
    if faults:
        raise Faults(faults)
