"""A real `eltmaestro design`, in a process of its own."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def designer_process(folder):
    """Yield the address that the designer prints."""
    command = [sys.executable, "-m", "eltmaestro_provider.cli.main", "design", str(folder), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
