"""Generate the XSD of job files, and the page docs/steps.md, from the classes that read those files."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator
from xml.etree.ElementTree import Element as Xml
from xml.etree.ElementTree import SubElement, indent, tostring

from eltmaestro_provider.elements.fields import (
    Element,
    Field,
    Placement,
    Resolved,
    body_field,
    default_text,
    fields_by_place,
)
from eltmaestro_provider.elements.kinds import in_any_case
from eltmaestro_provider.job.head import Head
from eltmaestro_provider.steps.base.registry import all_steps
from eltmaestro_provider.steps.base.row_step import RowStep
from eltmaestro_provider.steps.base.step import Step

_INTRODUCTION = """# Reference of elements and steps

Generated from the step classes by `python -m eltmaestro_provider.job.reference > docs/steps.md`. \
[Job files](jobs.md) explains how they fit together. Names in bold are required. \
A child element is described where it first appears."""
_VARIABLE_OR_JINJA = r".*([$]|[{][{%]).*"
_ANY_NUMBER = {"minOccurs": "0", "maxOccurs": "unbounded"}


def listed_steps() -> list[type[Step]]:
    return [step for _, step in sorted(all_steps().items()) if step.listed]


def job_schema() -> str:
    schema = _Schema()
    head_elements = schema.element(schema.root, Head)
    steps = _annotate(SubElement(head_elements, "xs:element", name="steps"), "What the job does.")
    choice = SubElement(SubElement(steps, "xs:complexType"), "xs:choice", maxOccurs="unbounded")
    for step in listed_steps():
        schema.element(choice, step)
    unique = SubElement(steps, "xs:unique", name="stepId")
    SubElement(unique, "xs:selector", xpath="*")
    SubElement(unique, "xs:field", xpath="@id")
    indent(schema.root)
    return tostring(schema.root, encoding="unicode", xml_declaration=True) + "\n"


class _Schema:
    def __init__(self) -> None:
        self.root = Xml("xs:schema", {"xmlns:xs": "http://www.w3.org/2001/XMLSchema"})
        self._types: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}

    def element(self, parent: Xml, element: type[Element]) -> Xml:
        """Declare an element, and return where its children are declared."""
        declaration = _annotate(SubElement(parent, "xs:element", name=element.tag), inspect.getdoc(element) or "")
        holder = content = SubElement(declaration, "xs:complexType")
        text = body_field(element)
        children = fields_by_place(element, Placement.LEAF, Placement.CHILD)
        if text and not children:
            holder = SubElement(SubElement(holder, "xs:simpleContent"), "xs:extension", base=self._type(text))
        else:
            # XML Schema 1.0 cannot count elements that come in any order, so `check` does that.
            holder.set("mixed", "true" if text else "false")
            content = SubElement(holder, "xs:choice", _ANY_NUMBER)
        for name, spec in children.items():
            if spec.element:
                self.element(content, spec.element)
            else:
                _annotate(SubElement(content, "xs:element", name=name, type=self._type(spec)), spec.doc)
        for name, spec in fields_by_place(element, Placement.ATTRIBUTE).items():
            use = "required" if spec.required else "optional"
            _annotate(SubElement(holder, "xs:attribute", name=name, type=self._type(spec), use=use), spec.doc)
        return content

    def _type(self, spec: Field) -> str:
        choices = spec.kind.choices
        patterns = [spec.kind.pattern] if spec.kind.pattern else list(map(in_any_case, choices))
        if not patterns:
            return "xs:string"
        if spec.resolved is not Resolved.NEVER:
            patterns.append(_VARIABLE_OR_JINJA)
        key = (choices, tuple(patterns))
        if key not in self._types:
            name = self._types[key] = f"{spec.xml_name}Value{len(self._types) + 1}"
            # Editors complete from the enumeration, and the patterns admit the other spellings.
            union = SubElement(SubElement(self.root, "xs:simpleType", name=name), "xs:union")
            for facet, values in (("xs:enumeration", choices), ("xs:pattern", patterns)):
                if values:
                    restriction = SubElement(SubElement(union, "xs:simpleType"), "xs:restriction", base="xs:token")
                    restriction.extend(Xml(facet, value=value) for value in values)
        return self._types[key]


def _annotate(declaration: Xml, text: str) -> Xml:
    SubElement(SubElement(declaration, "xs:annotation"), "xs:documentation").text = text
    return declaration


def reference_page() -> str:
    common = fields_by_place(Step, *Placement).values()
    described: set[type[Element]] = set()
    parts = [_INTRODUCTION, *_section(Head, "##", described), "## Every step", _table(Step, list(common))]
    for title, gives_rows in (("Steps that give rows", True), ("Steps that act", False)):
        parts.append(f"## {title}")
        for step in listed_steps():
            if issubclass(step, RowStep) is gives_rows:
                parts += _section(step, "###", described, common)
    return "\n\n".join(parts) + "\n"


def _section(
    element: type[Element], level: str, described: set[type[Element]], common: Collection[Field] = (), within: str = ""
) -> Iterator[str]:
    specs = [spec for spec in fields_by_place(element, *Placement).values() if spec not in common]
    yield f"{level} `<{element.tag}>`{within}"
    yield inspect.getdoc(element) or ""
    if example := inspect.cleandoc(element.example):
        yield f"```xml\n{example}\n```"
    if specs:
        yield _table(element, specs)
    for spec in specs:
        if spec.element and not issubclass(spec.element, Step) and spec.element not in described:
            described.add(spec.element)
            yield from _section(spec.element, f"{level}#", described, within=f" in `<{element.tag}>`")


def _table(element: type[Element], specs: list[Field]) -> str:
    rows = ["| Name | Meaning | Default |", "|---|---|---|"]
    for spec in specs:
        spellings = {Placement.ATTRIBUTE: f"`{spec.xml_name}`", Placement.BODY: "text"}
        name = spellings.get(spec.place, f"`<{spec.xml_name}>`")
        choices = spec.kind.choices if spec.place is Placement.ATTRIBUTE and "true" not in spec.kind.choices else ()
        meaning = spec.doc.partition("\n")[0]
        if choices:
            meaning += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
        if spec.many:
            meaning += " May repeat."
        default = default_text(element, spec)
        cells = (f"**{name}**" if spec.required else name, meaning, default and f"`{default}`")
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference_page(), end="")
