"""Serve the designer on the loopback address."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import threading
from pathlib import Path

import uvicorn

from eltmaestro_provider.designer.app import create_app, require_bundle
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.steps.base.registry import all_steps

DEFAULT_PORT = 8765
_HOST = "127.0.0.1"
_ANY_PORT, _LAST_PORT = 0, 65535
_GRACE_SECONDS = 1
_POLL_SECONDS = 0.01


class DesignerServer:
    """The server runs in a thread for the length of a `with` block.

    In the main thread, uvicorn would take the signals, and a second Ctrl-C would make it skip the routers' lifespans,
    which stop the live runs.
    """

    def __init__(self, folder: Path, port: int | None) -> None:
        """With None, the port is the default one or, if that is taken, a free one. With 0, it is a free one."""
        if not os.path.isdir(folder):  # noqa: PTH112  # Path.is_dir raises for a name that is too long.
            raise EltError(f"{folder} is not a folder", "name the folder that holds the jobs, or create it")
        require_bundle()
        all_steps()  # This imports every step now, so that the first job opens at once.
        token = secrets.token_urlsafe(32)
        config = uvicorn.Config(
            create_app(folder, token),
            loop="asyncio",
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # The token is in the address.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        # Airflow gives uvicorn's loggers a handler of their own, which masks nothing and prints even without -v.
        for logger in map(logging.getLogger, ("uvicorn", "uvicorn.error")):
            logger.handlers, logger.propagate = [], True
        self._listener = _listen(port)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)
        self.address = f"http://{_HOST}:{self._listener.getsockname()[1]}/?token={token}"

    def __enter__(self) -> DesignerServer:
        self._thread.start()
        while not self._server.started:
            self._thread.join(_POLL_SECONDS)
            if not self._thread.is_alive():
                self._listener.close()
                raise EltError("the designer's server did not start", "give -v to see why")
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self.wait()

    def stop(self) -> None:
        """This only sets a flag, so a signal handler may call it."""
        self._server.should_exit = True

    def wait(self) -> None:
        self._thread.join()


def _listen(port: int | None) -> socket.socket:
    if port is not None and port > _LAST_PORT:
        raise EltError(f"there is no port {port}", f"choose one up to {_LAST_PORT}")
    try:
        listener = socket.create_server((_HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(_ANY_PORT)
        cause = f"port {port} cannot be used: {os.strerror(error.errno or 0)}"
        raise EltError(cause, "choose another with --port, or give --port 0 for a free one") from None
    # Connections inherit this. Without it, a small answer waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
