"""Open an address in the user's browser."""

from __future__ import annotations

import html
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Python falls back on these where there is no screen. They would take over the terminal, and they run no scripts.
_TEXT_BROWSERS = ("www-browser", "links", "links2", "elinks", "lynx", "w3m")
_REDIRECT = """\
<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0;url={address}">
<title>Opening the designer</title>
<a href="{address}">Open the designer</a>
"""


def open_in_browser(address: str) -> None:
    """Do nothing unless a person is at the terminal, and has a graphical browser."""
    if not sys.stdout.isatty():
        return
    with suppress(webbrowser.Error):
        browser = webbrowser.get()
        if Path(browser.name).name not in _TEXT_BROWSERS:
            # For some browsers, the call lasts until their window is closed.
            threading.Thread(target=browser.open, args=(address,), daemon=True).start()


@contextmanager
def private_redirect(address: str) -> Iterator[str]:
    """Give the address of a file that leads to `address`, and that only this user can read.

    A browser gets its address on the command line, where every user of the machine could see a token.
    """
    with tempfile.TemporaryDirectory(prefix="eltmaestro-") as folder:
        page = Path(folder, "designer.html")
        page.write_text(_REDIRECT.format(address=html.escape(address)), encoding="utf-8")
        yield page.as_uri()
