"""A `Diagram` says what to draw of a job: its steps and arrows, with what a run or an edit made of each step.

The canvas in the browser takes it as JSON, and `svg.py` draws it for the command line.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from eltmaestro_provider.elements.node import Node
from eltmaestro_provider.errors import collected
from eltmaestro_provider.files.decoding import decode_leniently
from eltmaestro_provider.job.loader import MAX_JOB_DEPTH, step_nodes
from eltmaestro_provider.job.model import Job
from eltmaestro_provider.job.plan import MAX_STEPS
from eltmaestro_provider.job.snapshot import Change, Snapshot, element_lines
from eltmaestro_provider.job.tables.table_order import with_table_order
from eltmaestro_provider.state.ledger.records import Run
from eltmaestro_provider.state.ledger.report_reader import ReportReader
from eltmaestro_provider.steps.base.registry import all_steps
from eltmaestro_provider.steps.base.row_step import RowStep
from eltmaestro_provider.steps.base.step import Step, StepGroup, is_switched_off
from eltmaestro_provider.steps.job_step import JobStep
from eltmaestro_provider.ui.step_states import MOST_LISTED, StepState, StepStates

SUBJECTS = ("table", "name", "path", "job", "file", "schema")
"""A step's subject is the first of these attributes that it has."""


class ArrowKind(StrEnum):
    ROWS = "rows"
    AFTER = "after"
    FAILURE = "failure"
    INFERRED = "inferred"


_ARROW_ATTRIBUTES = {
    "from": ArrowKind.ROWS,
    "changed": ArrowKind.ROWS,
    "after": ArrowKind.AFTER,
    "onFailure": ArrowKind.FAILURE,
}


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    kind: ArrowKind


@dataclass(frozen=True)
class GraphStep:
    key: str
    """The key is `load`, or `child.load` in a child job, or `loop[orders]` for a loop's item."""
    name: str
    tag: str
    subject: str
    icon: str
    group: StepGroup
    gives_rows: bool
    state: StepState
    result: str = ""
    tasks: list[str] = field(default_factory=list)
    """These are the keys of the step's own task, or of the tasks into whose queries it is compiled."""
    change: Change | None = None
    inner: Diagram | None = None
    """This holds a child job's steps, or a loop's items."""


@dataclass(frozen=True)
class Diagram:
    steps: list[GraphStep]
    arrows: list[Arrow]


def diagram_of(
    job: Job, ledger: ReportReader | None = None, run: Run | None = None, *, with_items: bool = True
) -> Diagram:
    """Return the job's diagram, with the states of a run if one is given.

    For a run, pass the job of its `Call`, which has the order that the run found. Only Airflow can tell that a DAG run
    has ended without its last task, so a caller that knows this should pass the run as TERMINATED.
    """
    if ledger and run:
        return _of_states(StepStates.of_run(job, ledger, run), "", with_items)
    with collected([]):  # If the tables form a circle, the job is drawn as it is written.
        job = with_table_order(job)
    return _of_states(StepStates(job), "", with_items)


def _of_states(states: StepStates, prefix: str, with_items: bool) -> Diagram:
    job, steps = states.job, []
    for step in job.steps:
        state, result = states.of_step(step)
        drawn = _as_written(prefix + step.id, step.node, type(step))
        drawn = replace(drawn, name=step.label) if step.label else drawn
        if step.id in job.children:
            inner: Diagram | None = _of_states(states.of_child(step.id), f"{drawn.key}.", with_items)
        else:
            inner = _of_items(states, step, drawn, prefix) if with_items else None
        tasks = [prefix + task_id for task_id in states.tasks_by_step[step.id]]
        steps.append(replace(drawn, state=state, result=result, tasks=tasks, inner=inner))
    arrows = [Arrow(prefix + other, prefix + step.id, kind) for step in job.steps for other, kind in _into(job, step)]
    return Diagram(steps, arrows)


def _of_items(states: StepStates, step: Step, loop: GraphStep, prefix: str) -> Diagram | None:
    steps = []
    for item in (states.items_of(step) or [])[:MOST_LISTED]:
        key, (state, result) = prefix + item.id, states.of_task(item.id)
        steps.append(replace(loop, key=key, name=item.name, subject="", state=state, result=result, tasks=[key]))
    return Diagram(steps, []) if steps else None


def _into(job: Job, step: Step) -> Iterator[tuple[str, ArrowKind]]:
    awaited = job.plan.tasks[step.id].awaits if step.id in job.plan.tasks else ()
    for kind, others in zip(ArrowKind, (step.inputs, step.after, step.on_failure, awaited), strict=True):
        yield from ((other, kind) for other in dict.fromkeys(others))


def _as_written(key: str, node: Node, kind: type[Step]) -> GraphStep:
    attributes = node.attributes
    return GraphStep(
        key=key,
        name=attributes.get("label", "").strip() or attributes.get("id", "").strip(),
        tag=node.tag,
        subject=next(filter(None, (attributes.get(name, "").strip() for name in SUBJECTS)), ""),
        icon=kind.icon,
        group=kind.palette_group,
        gives_rows=issubclass(kind, RowStep),
        state=StepState.DISABLED if is_switched_off(node) else StepState.IDLE,
    )


def diagram_of_changes(old: Snapshot, new: Snapshot) -> Diagram:
    """Return the new version's steps and the removed ones, each with its change.

    Only the XML is read, so either version may have faults. This raises only if a main file is malformed.
    """
    before, after = (_WrittenJob.read(each.without_secrets, each.main_file) for each in (old, new))
    return _Comparer().diagram(before, after, "")


@dataclass(frozen=True)
class _WrittenJob:
    """This is one job file of a version. Of several steps with one id it has the first, and none that lacks an id."""

    snapshot: Snapshot
    files: tuple[str, ...]
    """These are the files of the jobs that lead to this one, and then its own."""
    steps: Mapping[str, Node]
    settings: Sequence[Sequence[str]]

    @classmethod
    def read(cls, snapshot: Snapshot, *files: str) -> _WrittenJob:
        root = snapshot.root(files[-1])
        steps: dict[str, Node] = {}
        for node in step_nodes(root):
            if step_id := node.attributes.get("id", "").strip():
                steps.setdefault(step_id, node)
        settings = sorted(element_lines(node) for node in root.children if node.tag != "steps")
        return cls(snapshot, files, steps, settings)

    def content_of(self, step_id: str) -> list[list[str]]:
        """Return what makes up a step: its element, and the text of each file that it names, except a child job's."""
        node = self.steps[step_id]
        files = () if _calls_job(node) else self._named_files(node)
        return [element_lines(node), *(decode_leniently(self.snapshot.contents[name]).splitlines() for name in files)]

    def child_of(self, step_id: str) -> _WrittenJob | None:
        node = self.steps[step_id]
        for name in self._named_files(node) if _calls_job(node) and len(self.files) < MAX_JOB_DEPTH else ():
            if name not in self.files:
                with collected([]):
                    return self.read(self.snapshot, *self.files, name)
        return None

    def _named_files(self, node: Node) -> Iterator[str]:
        return (name for _, name in self.snapshot.named_by(self.files[-1], node))

    def arrows(self) -> Iterator[Arrow]:
        for step_id, node in self.steps.items():
            for attribute, kind in _ARROW_ATTRIBUTES.items():
                yield from (Arrow(other, step_id, kind) for other in _ids_in(node, attribute))


class _Comparer:
    # Children that each call the next one twice would otherwise double the work at every level.
    _steps_left = 2 * MAX_STEPS

    def diagram(self, old: _WrittenJob | None, new: _WrittenJob | None, prefix: str) -> Diagram:
        before, after = (job.steps if job else {} for job in (old, new))
        self._steps_left -= max(len(before), len(after), 1)
        present_id = _present_ids(before, after)
        former_id = {present: former for former, present in present_id.items()}
        removed = [step_id for step_id in before if step_id not in present_id]
        steps = [self._step(old, former_id.get(step_id), new, step_id, prefix) for step_id in after]
        steps += [self._step(old, step_id, None, None, prefix) for step_id in removed]
        arrows = list(new.arrows() if new else ())
        for arrow in old.arrows() if old else ():
            if arrow.source in before and not (arrow.source in present_id and arrow.target in present_id):
                source, target = (present_id.get(end, end) for end in (arrow.source, arrow.target))
                arrows.append(Arrow(source, target, arrow.kind))
        return Diagram(steps, _drawable(arrows, {*after, *removed}, prefix))

    def _step(
        self, old: _WrittenJob | None, old_id: str | None, new: _WrittenJob | None, new_id: str | None, prefix: str
    ) -> GraphStep:
        sides = [(job, step_id) for job, step_id in ((old, old_id), (new, new_id)) if job and step_id]
        job, step_id = sides[-1]
        node = job.steps[step_id]
        drawn = _as_written(prefix + step_id, node, all_steps().get(node.tag, Step))
        may_unfold = _calls_job(node) and self._steps_left > 0
        old_child = old.child_of(old_id) if may_unfold and old and old_id else None
        new_child = new.child_of(new_id) if may_unfold and new and new_id else None
        # If the new version's child cannot be read, nothing tells that its steps were removed.
        has_inner = new_child if new_id else old_child
        inner = self.diagram(old_child, new_child, f"{drawn.key}.") if has_inner else None
        if len(sides) == 1:
            return replace(drawn, change=Change.ADDED if new_id else Change.REMOVED, inner=inner)
        is_changed = (
            sides[0][0].content_of(sides[0][1]) != job.content_of(step_id)
            or (old_child and old_child.settings) != (new_child and new_child.settings)
            or (inner is not None and any(each.change for each in inner.steps))
        )
        return replace(drawn, change=Change.CHANGED if is_changed else None, inner=inner)


def _present_ids(before: Mapping[str, Node], after: Mapping[str, Node]) -> dict[str, str]:
    """Map the id of each step that both versions have to its id in the new one, which `formerly` may have changed."""
    present = {step_id: step_id for step_id in before if step_id in after}
    for step_id, node in after.items():
        formers = (former for former in _ids_in(node, "formerly") if former in before and former not in present)
        if step_id not in before and (former := next(formers, None)):
            present[former] = step_id
    return present


def _drawable(arrows: Iterable[Arrow], ids: set[str], prefix: str) -> list[Arrow]:
    joining = (arrow for arrow in arrows if arrow.source in ids and arrow.source != arrow.target)
    return [Arrow(prefix + arrow.source, prefix + arrow.target, arrow.kind) for arrow in dict.fromkeys(joining)]


def _ids_in(node: Node, attribute: str) -> list[str]:
    return node.attributes.get(attribute, "").replace(",", " ").split()


def _calls_job(node: Node) -> bool:
    return issubclass(all_steps().get(node.tag, Step), JobStep)
