"""Renders the templates. Every value is escaped, in pages and in pictures alike."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from eltmaestro_provider.ui import diagram, trends, words
from eltmaestro_provider.windows.names import WINDOWS
from eltmaestro_provider.windows.walltime import format_time

STATIC = Path(__file__).parent / "static"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("eltmaestro_provider.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "clock": words.clock,
    "counted": words.counted,
    "cut": words.cut,
    "elapsed": words.elapsed,
    "exact": format_time,
    "grouped": "{:,}".format,
    "local": words.local,
    "result": words.result,
    "short": words.short_id,
    "wall": words.wall,
}
_TEMPLATES.globals |= {
    "BOX": (diagram.BOX_WIDTH, diagram.BOX_HEIGHT),
    "TREND": (trends.WIDTH, trends.HEIGHT),
    "WINDOWS": WINDOWS,
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def render_svg(drawn: diagram.Diagram, *, is_dark: bool) -> str:
    """Return the diagram as an SVG file that carries its own styles."""
    return render("diagram.svg", diagram=drawn, style=(STATIC / "diagram.css").read_text("utf-8"), is_dark=is_dark)
