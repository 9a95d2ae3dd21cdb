"""Reading a job file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from eltmaestro_provider.elements.binding import Binder
from eltmaestro_provider.elements.node import Node, parse_xml
from eltmaestro_provider.errors import EltError, Faults, collected, located, suggest
from eltmaestro_provider.job.files import JobFiles
from eltmaestro_provider.job.head import Head
from eltmaestro_provider.job.model import Job, Setup
from eltmaestro_provider.job.plan import MAX_STEPS, arrow_faults, make_plan
from eltmaestro_provider.job.site import Site
from eltmaestro_provider.job.stand_ins import resolve_attribute, stand_in_resolver
from eltmaestro_provider.platforms.platform import Platform
from eltmaestro_provider.steps.base.registry import all_steps
from eltmaestro_provider.steps.base.step import Step
from eltmaestro_provider.variables.scope import Value


class Unreadable(Faults):
    """A job with faults, and as much of it as could be read, so that checks can report the rest."""

    def __init__(self, errors: list[EltError], setup: Setup, steps: Sequence[Step]) -> None:
        super().__init__(errors)
        self.setup = setup
        self.steps = steps


def load_job(path: Path, site: Site, platform: Platform | None = None) -> Job:
    """`platform` reads the job as if it named that one."""
    return read_job(JobFiles(path.parent), path.name, site, platform)


def load_setup(path: Path, site: Site) -> Setup:
    """A job less its steps, which may be broken."""
    return _read_head(JobFiles(path.parent), path.name, site)[0]


def _read_head(files: JobFiles, file: str, site: Site) -> tuple[Setup, Node]:
    root = parse_xml(files.read(file), files.shown(file))
    if root.tag != Head.tag:
        raise EltError(f"the file holds <{root.tag}>", "put the job in a <job> element", root.where)
    head_node = replace(root, children=[node for node in root.children if node.tag != "steps"])
    head = Binder(lambda text: (text.raw, False), others=("steps",)).bind(Head, head_node)
    return Setup(head, site, files, file), root


def read_job(files: JobFiles, file: str, site: Site, platform: Platform | None = None) -> Job:
    setup, root = _read_head(files, file, site)
    errors = list(_head_faults(setup))
    if platform:
        setup = replace(setup, head=replace(setup.head, job_type=platform))
    nodes = []
    with collected(errors):
        nodes = _step_nodes(root)
    steps = _read_steps(setup, nodes, errors)
    errors += arrow_faults(steps, (node.attributes.get("id", "").strip() for node in nodes))
    if not errors:
        with collected(errors):
            return Job(setup.head, site, files, file, tuple(steps), make_plan(steps))
    raise Unreadable(errors, setup, steps)


def _head_faults(job: Setup) -> Iterator[EltError]:
    errors: list[EltError] = []
    with collected(errors, job.where("batchType")):
        job.cycle  # noqa: B018
    yield from errors
    if not job.head.platform_id and not job.platform.embedded_connection(job.site.folder):
        remedy = "add it, with the id of an Airflow connection"
        yield EltError(f"a {job.platform.code} job needs <platformID>", remedy, job.where("jobType"))
    seen = set()
    for variable in job.head.variables:
        if variable.name in seen:
            yield EltError(f"${variable.name} is defined twice", "keep one", variable.where)
        seen.add(variable.name)
    if schedule := job.head.schedule:
        if len(schedule.node.attributes) != 1:
            yield EltError("<schedule> takes one attribute", "give cron or calendar", schedule.where)
        elif schedule.calendar and schedule.calendar not in job.site.calendars:
            remedy = suggest(schedule.calendar, job.site.calendars) if job.site.calendars else ""
            remedy = remedy or "define it in [eltmaestro] calendars"
            yield EltError(f"unknown calendar {schedule.calendar}", remedy, schedule.where)


def _step_nodes(root: Node) -> list[Node]:
    lists = [node for node in root.children if node.tag == "steps"]
    if len(lists) > 1:
        raise EltError("<steps> is given twice", "keep one", lists[1].where)
    if not lists or not lists[0].children:
        raise EltError("the job has no steps", "put at least one in <steps>", (lists or [root])[0].where)
    steps = lists[0]
    with located(steps.where):
        if steps.attributes or steps.text.strip():
            raise EltError("<steps> holds stray text or attributes", "remove them")
        if len(steps.children) > MAX_STEPS:
            raise EltError(f"the job is past the limit of {MAX_STEPS:,} steps", "split it")
    return steps.children


def _read_steps(job: Setup, nodes: Sequence[Node], errors: list[EltError]) -> list[Step]:
    resolver = stand_in_resolver(job)
    known = all_steps()
    steps = []
    for node in nodes:
        with collected(errors, node.where):
            if node.tag not in known:
                raise EltError(f"unknown step <{node.tag}>", suggest(node.tag, known, "<{}>"))
            own = resolver.under({"STEPID": Value(node.attributes.get("id", ""))})
            steps.append(Binder(partial(resolve_attribute, own), job.head.jinja).bind(known[node.tag], node))
    return steps
