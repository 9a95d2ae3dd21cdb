"""Texts that must hold exactly one query."""

from __future__ import annotations

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.platforms.platform import Platform
from eltmaestro_provider.steps.base.context import RunContext, StepContext
from eltmaestro_provider.steps.base.step import OnConnection
from eltmaestro_provider.variables.resolver import Text
from eltmaestro_provider.variables.script import split_script


def one_query(context: StepContext, text: Text, platform: Platform) -> str:
    statements = split_script(context.resolver.sql(text, platform.syntax), platform.syntax)
    if len(statements) != 1:
        raise EltError(f"a query is one statement, and this is {len(statements)}", "put scripts in a <sql> step")
    return statements[0].sql


def check_query(context: StepContext, text: Text, platform: Platform) -> str:
    """Before a run, every branch of a Jinja template is there at once, so its statements cannot be counted."""
    return context.resolver.sql(text, platform.syntax) if text.has_jinja else one_query(context, text, platform)


def query_texts(context: RunContext, step: OnConnection, text: Text, limit: int) -> list[tuple[str | None, ...]]:
    sql = one_query(context, text, context.platform_at(step))
    context.show(sql)
    session = context.session(step.connection)
    context.wait_for_writers(session, sql)
    return session.texts(sql, limit)
