"""Resolving `$NAME` in the template fields of another provider's operator."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jinja2
from airflow.sdk import literal

from eltmaestro_provider.errors import EltError, collected
from eltmaestro_provider.steps.base.context import RunContext
from eltmaestro_provider.variables.resolver import Text

_INCLUDES = re.compile(r"\{%-?\s*(?:include|import|from|extends)\s")


class Fields:
    def __init__(self, operator: Any, context: RunContext, environment: jinja2.Environment, data_ids: set[int]) -> None:
        """`data_ids` are those of values that were mapped into the task, which are data and not templates."""
        self._operator = operator
        self._context = context
        self._environment = environment
        self._data_ids = data_ids

    def resolve(self, name: str) -> None:
        """What is resolved here is marked literal, so that Airflow does not render it a second time."""
        renderer = self._operator.template_fields_renderers.get(name, "")
        convert = self._plain
        if name == "sql" or renderer.endswith("sql"):
            convert = self._sql
        elif renderer == "bash":
            convert = self._shell
        setattr(self._operator, name, self._walk(getattr(self._operator, name), convert))

    def _walk(self, value: Any, convert: Callable[[Text], str | None]) -> Any:
        walk = partial(self._walk, convert=convert)
        if id(value) in self._data_ids:
            return value
        if type(value) in (list, tuple):
            return type(value)(map(walk, value))
        if type(value) is dict:
            return {key: walk(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        loader = self._environment.loader
        if loader and "\n" not in value and value.endswith(tuple(self._operator.template_ext)):
            value = loader.get_source(self._environment, self._context.resolver.known_names(Text(value)))[0]
        resolved = convert(Text(value, jinja=True)) if "$" in value or _INCLUDES.search(value) else None
        return value if resolved is None else literal(resolved)

    def _plain(self, text: Text) -> str | None:
        scope = self._context.resolver.scope
        tokens = (scope.token_at(text.raw, dollar.start()) for dollar in re.finditer(r"\$", text.raw))
        return self._context.resolver.known_names(text) if any(token and token.known for token in tokens) else None

    def _sql(self, text: Text) -> str:
        resolver = self._context.resolver
        platform = None
        with collected([]):
            platform = self._context.platform_of(getattr(self._operator, "conn_id", None) or "")
        if platform:
            return resolver.sql(text, platform.syntax)
        # The database is not one of ours, so nothing may hang on what it makes of a backslash.
        syntax = self._context.platform.syntax
        plain, escaping = (resolver.sql(text, replace(syntax, backslash_escapes=way)) for way in (False, True))
        if plain != escaping:
            raise EltError("a backslash might escape a quote on this database", "pass the value in `parameters`")
        return plain

    def _shell(self, text: Text) -> str:
        command = self._context.resolver.shell(text)
        if not hasattr(self._operator, "append_env"):
            if self._context.reveals_secret(str(command)):
                raise EltError("the command would show a secret on a command line", "use EltShellOperator")
            return str(command)
        # BashOperator: the values go in its environment, which is this process's unless it has its own.
        os.environ.update(command.environment)
        if isinstance(self._operator.env, dict):
            self._operator.env = {**self._operator.env, **{k: literal(v) for k, v in command.environment.items()}}
        return command.script
