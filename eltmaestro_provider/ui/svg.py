"""Lays out a `Diagram` as boxes and curves, and draws it as an SVG file that carries its own styles."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jinja2

from eltmaestro_provider.errors import printable
from eltmaestro_provider.ui.diagram import Diagram, GraphStep

_FOLDER = Path(__file__).parent
_LEAST_WIDTH, _BOX_HEIGHT = 172, 62
_GAP, _ROW, _MARGIN = 44, 80, 12
# An arrow gets a lane through the columns that it skips. Without a limit, lanes would grow with the square of the size.
_LONGEST_LANE = 8
_LANE_HEIGHT = 0.3

# A slot in a column holds a step, or a piece of a lane: the arrow's two ends, and the column.
_Slot = str | tuple[str, str, int]


class GridPosition(NamedTuple):
    column: int
    row: float


@dataclass(frozen=True)
class DiagramLayout:
    places: Mapping[str, GridPosition]
    lanes: Mapping[tuple[str, str], Sequence[GridPosition]]
    """The places that an arrow passes through, by the steps at its two ends."""


class Box(NamedTuple):
    x: int
    y: int
    width: int


def render_svg(diagram: Diagram, title: str, *, is_dark: bool) -> str:
    """Draw the diagram with its children and loops folded. Each column is as wide as its longest text."""
    inputs: dict[str, list[str]] = {step.key: [] for step in diagram.steps}
    for arrow in diagram.arrows:
        inputs[arrow.target].append(arrow.source)
    layout = lay_out(inputs)
    widths = [_LEAST_WIDTH] * (1 + max(place.column for place in layout.places.values()))
    for step in diagram.steps:
        column = layout.places[step.key].column
        widths[column] = max(widths[column], _width_of(step))
    lefts = list(accumulate((width + _GAP for width in widths), initial=_MARGIN))

    def box_at(place: GridPosition) -> Box:
        return Box(lefts[place.column], round(_MARGIN + place.row * _ROW), widths[place.column])

    boxes = {key: box_at(place) for key, place in layout.places.items()}
    lanes = {ends: list(map(box_at, places)) for ends, places in layout.lanes.items()}
    curves = [
        (arrow.kind, _curve(boxes[arrow.source], lanes.get((arrow.source, arrow.target), ()), boxes[arrow.target]))
        for arrow in diagram.arrows
    ]
    lowest = max(box.y for each in (boxes.values(), *lanes.values()) for box in each)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("diagram.svg").render(
        title=title,
        width=lefts[-1] - _GAP + _MARGIN,
        height=lowest + _BOX_HEIGHT + _MARGIN,
        box_height=_BOX_HEIGHT,
        boxes=[(step, boxes[step.key], _lines_of(step)) for step in diagram.steps],
        curves=curves,
        style=(_FOLDER / "static" / "diagram.css").read_text("utf-8"),
        is_dark=is_dark,
    )


def _lines_of(step: GraphStep) -> list[str]:
    return [printable(line) for line in (step.name, f"{step.tag} {step.subject}".strip(), step.result)]


def _width_of(step: GraphStep) -> int:
    name, about, result = map(_ems, _lines_of(step))
    return round(max(38 + 13 * name, 24 + 11 * about, 24 + 11 * result))


def _ems(text: str) -> float:
    """Estimate a text's width generously, since the font is the viewer's choice."""
    return sum(
        1.1 if char in "MWmw@" or unicodedata.east_asian_width(char) in "WF" else 0.8 if char.isupper() else 0.64
        for char in text
    )


def _curve(start: Box, lane: Sequence[Box], end: Box) -> str:
    x, y = start.x + start.width, start.y + _BOX_HEIGHT // 2
    path = [f"M{x} {y}"]
    for box in (*lane, end):
        middle, level = (x + box.x) // 2, box.y + _BOX_HEIGHT // 2
        path.append(f"C{middle} {y} {middle} {level} {box.x} {level}")
        x, y = box.x + box.width, level
        if box is not end:
            path.append(f"H{x}")
    return "".join(path)


def lay_out(inputs: Mapping[str, Sequence[str]]) -> DiagramLayout:
    """Place an acyclic graph in columns, from left to right, in time that grows with its size.

    Parts that no arrow joins lie below each other, in the order given.
    """
    columns = _assign_columns(inputs)
    places: dict[str, GridPosition] = {}
    lanes: dict[tuple[str, str], list[GridPosition]] = defaultdict(list)
    top = 0.0
    for part in _connected_parts(inputs):
        slots = _place_slots({name: inputs[name] for name in part}, columns)
        shift = top - min(place.row for place in slots.values())
        for slot, (column, row) in slots.items():
            if isinstance(slot, str):
                places[slot] = GridPosition(column, row + shift)
            else:
                lanes[slot[:2]].append(GridPosition(column, row + shift))
        top = max(place.row for place in slots.values()) + shift + 1
    return DiagramLayout(places, lanes)


def _assign_columns(inputs: Mapping[str, Sequence[str]]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for name in TopologicalSorter(inputs).static_order():
        columns[name] = max((columns[other] + 1 for other in inputs[name]), default=0)
    # A step with no input stands next to the first that needs it.
    nearest: dict[str, int] = {}
    for name, others in inputs.items():
        for other in others:
            if not inputs[other]:
                nearest[other] = min(columns[name] - 1, nearest.get(other, columns[name]))
    return columns | nearest


def _connected_parts(inputs: Mapping[str, Sequence[str]]) -> list[list[str]]:
    neighbours = {name: list(others) for name, others in inputs.items()}
    for name, others in inputs.items():
        for other in others:
            neighbours[other].append(name)
    first_of: dict[str, str] = {}
    parts: dict[str, list[str]] = defaultdict(list)
    for name in inputs:
        pending = [name]
        while pending:
            if (member := pending.pop()) not in first_of:
                first_of[member] = name
                pending += neighbours[member]
        parts[first_of[name]].append(name)
    return list(parts.values())


def _place_slots(inputs: Mapping[str, Sequence[str]], columns: Mapping[str, int]) -> dict[_Slot, GridPosition]:
    by_column: dict[int, list[_Slot]] = defaultdict(list)
    before: dict[_Slot, list[_Slot]] = defaultdict(list)
    after: dict[_Slot, list[_Slot]] = defaultdict(list)
    for name, others in inputs.items():
        by_column[columns[name]].append(name)
        for other in dict.fromkeys(others):
            skipped = range(columns[other] + 1, columns[name])
            lane = [(other, name, column) for column in skipped] if len(skipped) <= _LONGEST_LANE else []
            for slot in lane:
                by_column[slot[2]].append(slot)
            chain: list[_Slot] = [other, *lane, name]
            for earlier, later in pairwise(chain):
                before[later].append(earlier)
                after[earlier].append(later)
    order = sorted(by_column)
    rows = {slot: float(row) for slots in by_column.values() for row, slot in enumerate(slots)}
    # Three sweeps, to the right, the left and the right, move each slot towards the mean row of its neighbours.
    for neighbours, sweep in ((before, order), (after, order[::-1]), (before, order)):
        for column in sweep:
            wanted = {slot: fmean(rows[other] for other in neighbours[slot] or [slot]) for slot in by_column[column]}
            rows |= _spread(wanted)
    return {slot: GridPosition(column, rows[slot]) for column in order for slot in by_column[column]}


def _spread(wanted: Mapping[_Slot, float]) -> dict[_Slot, float]:
    """Return rows that are as near to the wanted ones as they can be without an overlap."""
    rows: dict[_Slot, float] = {}
    free = float("-inf")
    for slot in sorted(wanted, key=wanted.__getitem__):
        half = (1 if isinstance(slot, str) else _LANE_HEIGHT) / 2
        rows[slot] = max(wanted[slot], free + half)
        free = rows[slot] + half
    drift = fmean(rows[slot] - wanted[slot] for slot in rows)
    return {slot: row - drift for slot, row in rows.items()}
