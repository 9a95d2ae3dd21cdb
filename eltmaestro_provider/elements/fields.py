"""These declarations say what an XML element holds: attributes, its own text, and other elements."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable
from dataclasses import MISSING, dataclass, field
from datetime import timedelta
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar, cast

from eltmaestro_provider.elements.kinds import EXACT_TEXT, Holds, Kind
from eltmaestro_provider.elements.node import Node
from eltmaestro_provider.errors import Location

_LINK = re.compile(r"(`[^`]*`)|\[([^\[\]]*)\]\([^()\s]*\)")


def plain_doc(doc: str) -> str:
    """Return a description on one line, with only the text of its links. What is in backticks stays as it is."""
    return _LINK.sub(lambda found: found[1] or found[2], " ".join(doc.split()))


class Placement(Enum):
    """A field is written as an attribute, as the element's text, as a child with only text, or as a full child."""

    ATTRIBUTE = auto()
    BODY = auto()
    LEAF = auto()
    CHILD = auto()


class Resolved(Enum):
    """This says when the variables in a field's value are resolved."""

    NEVER = auto()
    AT_PARSE = auto()
    """The value shapes the DAG, so it may use only variables that files define."""
    AT_RUN = auto()
    BY_STEP = auto()
    """The value stays a `Text`, which the step resolves as SQL, a command or a path."""


@dataclass(frozen=True)
class Field:
    place: Placement
    doc: str
    kind: Kind = EXACT_TEXT
    resolved: Resolved = Resolved.NEVER
    element: type[Element] | None = None
    many: bool = False
    required: bool = False
    xml_name: str = ""
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Element:
    tag: ClassVar[str]
    example: ClassVar[str] = ""
    """The reference page shows this XML, and a test runs it."""
    refused: ClassVar[tuple[str, ...]] = ()
    """The class inherits these attributes, but its check refuses them, so its form leaves them out."""
    node: Node = field(repr=False, compare=False)
    deferred: frozenset[str] = frozenset()
    """These fields hold a stand-in, because only a run knows their value."""

    @property
    def where(self) -> Location:
        return self.node.where


def _declare(spec: Field, default: Any) -> Any:
    return field(default=default, metadata={"xml": dataclasses.replace(spec, required=default is MISSING)})


def attribute(
    kind: Kind, doc: str, default: Any = MISSING, *, resolved: Resolved = Resolved.AT_RUN, xml_name: str = ""
) -> Any:
    return _declare(Field(Placement.ATTRIBUTE, doc, kind, resolved, xml_name=xml_name), default)


def body(doc: str, default: Any = MISSING, *, kind: Kind | None = None, holds: Holds = Holds.TEXT) -> Any:
    """Declare the element's own text. It arrives as a `Text`, or as a plain value if `kind` is given.

    `holds` says what the `Text` is, such as SQL. A `kind` says that for itself.
    """
    resolved = Resolved.NEVER if kind else Resolved.BY_STEP
    return _declare(Field(Placement.BODY, doc, kind or EXACT_TEXT.holding(holds), resolved), default)


def leaf(kind: Kind, doc: str, default: Any = MISSING, *, xml_name: str = "") -> Any:
    """Declare a child element that holds only a value. A default of `()` lets it repeat."""
    return _declare(Field(Placement.LEAF, doc, kind, many=default == (), xml_name=xml_name), default)


def child(element: type[Element], default: Any = MISSING) -> Any:
    """Declare a child element that has a class of its own. A default of `()` lets it repeat."""
    spec = Field(Placement.CHILD, element.__doc__ or "", element=element, many=default == (), xml_name=element.tag)
    return _declare(spec, default)


def fields_by_place(element: type[Element], *places: Placement) -> dict[str, Field]:
    """Return the element's fields that are written in these places, keyed by XML name."""
    return _fields_by_place(cast(Hashable, element), places)


def body_field(element: type[Element]) -> Field | None:
    return next(iter(fields_by_place(element, Placement.BODY).values()), None)


def default_text(element: type[Element], spec: Field) -> str:
    """Return a field's default as a job would write it. It is empty if there is none, or it has no such spelling."""
    value = next(item.default for item in dataclasses.fields(element) if item.name == spec.name)
    if spelt := next((choice for choice in spec.kind.choices if spec.kind.parse(choice) == value), None):
        return spelt
    if isinstance(value, timedelta):
        return f"{value.total_seconds():g}s"
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool | Enum) else ""


@cache
def _fields_by_place(element: type[Element], places: tuple[Placement, ...]) -> dict[str, Field]:
    found = {}
    for item in dataclasses.fields(element):
        spec = item.metadata.get("xml")
        if spec and spec.place in places:
            xml_name = spec.xml_name or re.sub("_(.)", lambda match: match[1].upper(), item.name)
            found[xml_name] = dataclasses.replace(spec, name=item.name, xml_name=xml_name)
    return found
