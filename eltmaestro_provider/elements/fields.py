"""Declaring what an element holds: attributes, its own text, and other elements."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Hashable
from dataclasses import MISSING, dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar, cast

from eltmaestro_provider.elements.kinds import EXACT_TEXT, Kind
from eltmaestro_provider.elements.node import Node
from eltmaestro_provider.errors import Location


class Place(Enum):
    ATTRIBUTE = auto()
    BODY = auto()
    LEAF = auto()
    CHILD = auto()


class Resolved(Enum):
    """When a value's variables are resolved."""

    NEVER = auto()
    AT_PARSE = auto()
    """It shapes the DAG, so it may use only what files define."""
    AT_RUN = auto()
    BY_STEP = auto()
    """It stays a `Text`, which the step resolves as SQL, a command or a path."""


@dataclass(frozen=True)
class Field:
    place: Place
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
    """For the reference page. A test runs it."""
    node: Node = field(repr=False, compare=False)
    deferred: frozenset[str] = frozenset()
    """The fields that hold a stand-in, because their value is known only at run time."""

    @property
    def where(self) -> Location:
        return self.node.where


def _declared(spec: Field, default: Any) -> Any:
    return field(default=default, metadata={"xml": dataclasses.replace(spec, required=default is MISSING)})


def attribute(
    kind: Kind, doc: str, default: Any = MISSING, *, resolved: Resolved = Resolved.AT_RUN, xml_name: str = ""
) -> Any:
    return _declared(Field(Place.ATTRIBUTE, doc, kind, resolved, xml_name=xml_name), default)


def body(doc: str, default: Any = MISSING, *, kind: Kind | None = None) -> Any:
    """The element's own text: a `Text`, or with `kind` a plain value."""
    return _declared(Field(Place.BODY, doc, kind or EXACT_TEXT, Resolved.NEVER if kind else Resolved.BY_STEP), default)


def leaf(kind: Kind, doc: str, default: Any = MISSING, *, xml_name: str = "") -> Any:
    """A child element that holds only a value. A default of `()` lets it repeat."""
    return _declared(Field(Place.LEAF, doc, kind, many=default == (), xml_name=xml_name), default)


def child(element: type[Element], default: Any = MISSING) -> Any:
    """A default of `()` lets the child repeat."""
    spec = Field(Place.CHILD, element.__doc__ or "", element=element, many=default == (), xml_name=element.tag)
    return _declared(spec, default)


def fields_by_place(element: type[Element], *places: Place) -> dict[str, Field]:
    """By XML name."""
    return _fields_by_place(cast(Hashable, element), places)


@cache
def _fields_by_place(element: type[Element], places: tuple[Place, ...]) -> dict[str, Field]:
    declared = ((item.name, item.metadata["xml"]) for item in dataclasses.fields(element) if "xml" in item.metadata)
    named = (
        dataclasses.replace(spec, name=name, xml_name=spec.xml_name or re.sub("_(.)", lambda m: m[1].upper(), name))
        for name, spec in declared
    )
    return {spec.xml_name: spec for spec in named if spec.place in places}
