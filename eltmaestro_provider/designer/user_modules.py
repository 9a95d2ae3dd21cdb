"""An Easy SQL script's Python files may import their neighbours, which Python would keep for as long as it runs."""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path
from types import ModuleType

# Some file systems round a file's time down by up to this much.
_TIME_GRAIN_SECONDS = 2
_LOCK = threading.Lock()
_forgotten_at: dict[Path, float] = {}


def forget_edited_modules(root: Path) -> None:
    """If a module of the folder has been edited, forget them all, since any may hold names from the edited one."""
    with _LOCK:
        files = _modules_in(root)
        since = _forgotten_at.get(root, 0.0) - _TIME_GRAIN_SECONDS
        if not files or any(_has_changed(file, since) for file in files.values()):
            _forgotten_at[root] = time.time()
            for name in files:
                sys.modules.pop(name, None)


def _modules_in(root: Path) -> dict[str, str]:
    """Return the file of each module by its name. The folder may also hold this package, or a virtual environment."""
    inside = os.path.join(root, "")  # noqa: PTH118  # Texts are compared, as there are thousands of modules.
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    others = tuple(folder + os.sep for folder in installed if folder.startswith(inside))
    # `vars` does not wake a module that imports its parts on demand.
    modules = ((name, vars(module)) for name, module in sys.modules.copy().items() if type(module) is ModuleType)
    files = ((name, str(values.get("__file__"))) for name, values in modules)
    return {name: file for name, file in files if file.startswith(inside) and not file.startswith(others)}


def _has_changed(file: str, since: float) -> bool:
    try:
        return Path(file).stat().st_ctime >= since
    except OSError:
        return True
