"""The command `design` opens the designer."""

from __future__ import annotations

import signal
import sys
from argparse import Namespace

from eltmaestro_provider.cli.browser import open_in_browser, private_redirect
from eltmaestro_provider.designer.server import DesignerServer


def design_command(options: Namespace) -> None:
    with DesignerServer(options.folder, options.port) as server, private_redirect(server.address) as redirect:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` has the process ignore SIGHUP, so that it outlives its terminal.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: server.stop())
        print(server.address, flush=True)
        print(f"That address opens the designer on {options.folder.resolve()}. Ctrl-C stops it.", file=sys.stderr)
        open_in_browser(redirect)
        server.wait()
