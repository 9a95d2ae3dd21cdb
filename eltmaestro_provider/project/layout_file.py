"""Name, read and format the file that keeps the places which a person gave to a job's steps.

It lies beside the job's file and no run reads it, so moving a step makes no new version of the job.
"""

from __future__ import annotations

import json
from pathlib import Path

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.job.files import read_text

LAYOUT_SUFFIX = ".layout.json"
MAX_COORDINATE = 10**9

Positions = dict[str, dict[str, int]]
"""By each step's key, these are its `x` and `y`."""


def layout_path(job_path: Path) -> Path:
    return job_path.with_suffix(LAYOUT_SUFFIX)


def read_positions(job_path: Path) -> Positions:
    """Return no positions if the file is missing or broken, since the automatic layout can always stand in."""
    path = layout_path(job_path)
    try:
        written = json.loads(read_text(path)) if path.is_file() else {}
    except (EltError, OSError, ValueError, RecursionError):
        return {}
    return whole_positions(written)


def whole_positions(written: object) -> Positions:
    """Round the positions, and leave out whatever is not one."""
    return {
        key: {axis: round(point[axis]) for axis in "xy"}
        for key, point in (written.items() if isinstance(written, dict) else ())
        if key.isprintable() and isinstance(point, dict) and all(_is_coordinate(point.get(axis)) for axis in "xy")
    }


def _is_coordinate(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_COORDINATE


def layout_content(positions: Positions) -> bytes:
    """Write one step a line, in order, so that moving a step changes one line in git."""
    lines = (f"  {json.dumps(key, ensure_ascii=False)}: {json.dumps(positions[key])}" for key in sorted(positions))
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
