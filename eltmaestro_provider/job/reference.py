"""The reference page for job files, generated from the classes that read them."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Collection, Iterator
from datetime import timedelta
from enum import Enum

from eltmaestro_provider.elements.fields import Element, Field, Place, fields_by_place
from eltmaestro_provider.job.head import Head
from eltmaestro_provider.steps.base.registry import all_steps
from eltmaestro_provider.steps.base.step import RowStep, Step

_INTRODUCTION = """# Reference of elements and steps

Generated from the step classes by `python -m eltmaestro_provider.job.reference > docs/steps.md`. \
[Job files](jobs.md) explains how they fit together. Names in bold are required. \
A child element is described where it first appears."""


def reference_page() -> str:
    steps = [step for _, step in sorted(all_steps().items()) if step.listed]
    common = fields_by_place(Step, *Place).values()
    described: set[type[Element]] = set()
    parts = [_INTRODUCTION, *_section(Head, "##", described), "## Every step", _table(Step, list(common))]
    for title, gives_rows in (("Steps that give rows", True), ("Steps that act", False)):
        parts.append(f"## {title}")
        for step in (step for step in steps if issubclass(step, RowStep) is gives_rows):
            parts += _section(step, "###", described, common)
    return "\n\n".join(parts) + "\n"


def _section(
    element: type[Element], level: str, described: set[type[Element]], common: Collection[Field] = (), within: str = ""
) -> Iterator[str]:
    own = [spec for spec in fields_by_place(element, *Place).values() if spec not in common]
    yield f"{level} `<{element.tag}>`{within}"
    yield inspect.getdoc(element) or ""
    if example := inspect.cleandoc(element.example):
        yield f"```xml\n{example}\n```"
    if own:
        yield _table(element, own)
    for spec in own:
        if spec.element and not issubclass(spec.element, Step) and spec.element not in described:
            described.add(spec.element)
            yield from _section(spec.element, f"{level}#", described, within=f" in `<{element.tag}>`")


def _table(element: type[Element], specs: list[Field]) -> str:
    defaults = {field.name: field.default for field in dataclasses.fields(element)}
    rows = ["| Name | Meaning | Default |", "|---|---|---|"]
    for spec in specs:
        name = {Place.ATTRIBUTE: f"`{spec.xml_name}`", Place.BODY: "text"}.get(spec.place, f"`<{spec.xml_name}>`")
        choices = spec.kind.choices if spec.place is Place.ATTRIBUTE and "true" not in spec.kind.choices else ()
        meaning = spec.doc.partition("\n")[0] + (f" Values: {', '.join(f'`{c}`' for c in choices)}." if choices else "")
        cells = (
            f"**{name}**" if spec.required else name,
            meaning + " May repeat." * spec.many,
            _default(spec, defaults),
        )
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _default(spec: Field, defaults: dict[str, object]) -> str:
    value = defaults[spec.name]
    spelt = next((choice for choice in spec.kind.choices if spec.kind.parse(choice) == value), None)
    if spelt is None and isinstance(value, timedelta):
        spelt = f"{value.total_seconds():g}s"
    elif spelt is None and isinstance(value, str | int) and not isinstance(value, bool | Enum):
        spelt = str(value)
    return f"`{spelt}`" if spelt else ""


if __name__ == "__main__":
    print(reference_page(), end="")
