from __future__ import annotations

from dataclasses import dataclass

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.action import Action
from eltmaestro_provider.steps.base.step import Outcome, RunContext, StepContext


@dataclass(frozen=True, kw_only=True)
class AirflowTask(Action):
    """Holds the place, in the plan of a Python DAG, of a task that another provider's operator executes."""

    tag = "airflowTask"
    icon = "wind"
    listed = False

    def render(self, context: StepContext) -> str:
        return "-- runs its own operator"

    def run(self, context: RunContext) -> Outcome:
        raise EltError("<airflowTask> has no work of its own", "remove it")
