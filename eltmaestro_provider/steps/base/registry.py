"""Finding steps: each module's STEP here, and the `eltmaestro.steps` entry points of other packages."""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from eltmaestro_provider import steps
from eltmaestro_provider.steps.base.step import Step


def built_in_steps() -> list[type[Step]]:
    modules = (module.name for module in pkgutil.iter_modules(steps.__path__) if not module.ispkg)
    return [import_module(f"{steps.__name__}.{name}").STEP for name in modules]


@cache
def all_steps() -> dict[str, type[Step]]:
    found = built_in_steps() + [entry.load() for entry in entry_points(group="eltmaestro.steps")]
    return {step.tag: step for step in found}
