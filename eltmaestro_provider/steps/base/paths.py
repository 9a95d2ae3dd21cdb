"""Finding local files."""

from __future__ import annotations

import glob
from pathlib import Path


def matching_files(folder: Path, pattern: str) -> list[Path]:
    # A file whose own name holds [ or ] is found before the name is read as a pattern.
    if (exact := folder / Path(pattern).expanduser()).is_file():
        return [exact]
    found = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted({folder / name for name in found if (folder / name).is_file()})
