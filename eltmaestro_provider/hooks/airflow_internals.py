"""Every use of Airflow's private names is here.

Each name is imported only when it is used, so a release that moves one breaks that feature and no other.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, cast

import jinja2
import sqlalchemy as sa
from airflow.sdk import DAG, BaseOperator, Context, conf

from eltmaestro_provider.errors import EltError


def current_dag() -> DAG | None:
    """Return the DAG of the innermost `with DAG(...)`."""
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    return DagContext.get_current()


def files_not_ignored(folder: Path, ignore_file: str, syntax: str) -> set[Path]:
    from airflow.sdk._shared.module_loading.file_discovery import find_path_from_directory

    return set(map(Path, find_path_from_directory(folder, ignore_file, syntax)))


def is_sensitive_name(name: str) -> bool:
    """Whether Airflow masks the value of a Variable, or of a connection's extra, that has this name."""
    from airflow.sdk._shared.secrets_masker import should_hide_value_for_key

    return bool(should_hide_value_for_key(name))


def masker_using(mask: Callable[[str], str]) -> Any:
    """Return a copy of Airflow's secrets masker that passes each text to `mask`."""
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    masker = copy.copy(_secrets_masker())
    masker.replacer = cast(Any, SimpleNamespace(sub=lambda replacement, text: mask(text)))
    return masker


def execute_as_runner(task: BaseOperator, context: Context) -> Any:
    """Execute a task with the sentinel of Airflow's runner. Without it, Airflow warns of a nested operator."""
    from airflow.sdk.bases.operator import ExecutorSafeguard

    return task.execute(context, **{f"{type(task).__name__}__sentinel": ExecutorSafeguard.sentinel_value})


class BeforeRendering:
    """Mix this in ahead of an operator's class, to act before Airflow renders its template fields.

    The public `render_template_fields` will not do, because Airflow does not call it on a mapped operator.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Otherwise the override below would never be called, and the task would run with its variables unresolved.
        if issubclass(cls, BaseOperator) and not hasattr(BaseOperator, "_do_render_template_fields"):
            raise EltError(
                f"{cls.__name__} cannot be a step of a run under this release of Airflow", "upgrade eltmaestro-provider"
            )

    def before_rendering(self, context: Context, environment: jinja2.Environment, data_ids: set[int]) -> None:
        """`data_ids` are the ids of the values that were mapped into the task."""
        raise NotImplementedError

    def _do_render_template_fields(
        self,
        parent: Any,
        template_fields: Iterable[str],
        context: Context,
        jinja_env: jinja2.Environment,
        seen_oids: set[int],
    ) -> None:
        if parent is self:
            self.before_rendering(context, jinja_env, seen_oids)
        cast(Any, super())._do_render_template_fields(parent, template_fields, context, jinja_env, seen_oids)


def _metadata_db_exists() -> bool:
    """Connecting to a SQLite file that is not there would create it."""
    url = sa.make_url(conf.get("database", "sql_alchemy_conn") or "sqlite://")
    return url.get_backend_name() != "sqlite" or Path(url.database or "").is_file()


def use_metadata_db() -> None:
    """Let a command find the connections and Variables in Airflow's database, as Airflow's CLI does. A task may not."""
    if _metadata_db_exists():
        os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")


def stored_connection_ids() -> list[str]:
    """List the connections in Airflow's database, for a command. There are none if it is missing or not set up."""
    if not _metadata_db_exists():
        return []
    from airflow.models.connection import Connection
    from airflow.utils.session import create_session

    try:
        with create_session(scoped=False) as session:
            return list(session.scalars(sa.select(Connection.conn_id)))
    except sa.exc.DBAPIError:
        return []


def hook_class_of(conn_type: str) -> type | None:
    """Return the class of a connection type's hook, if a provider has one. Building the hook might connect."""
    from airflow.sdk.providers_manager_runtime import ProvidersManagerTaskRuntime

    try:
        found = ProvidersManagerTaskRuntime().hooks.get(conn_type)
        hook_class: type | None = resolve_name(found.hook_class_name) if found else None
    except ImportError:
        return None
    return hook_class


def dag_run_state(dag_id: str, run_id: str) -> str | None:
    """Read a DAG run's state from Airflow's database, for a command. Return None if it cannot be found."""
    if not _metadata_db_exists():
        return None
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    try:
        with create_session(scoped=False) as session:
            query = sa.select(DagRun.state).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id)
            state: str | None = session.scalar(query)
            return state
    except sa.exc.DBAPIError:
        return None
