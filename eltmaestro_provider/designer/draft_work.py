"""The page asks about a draft after every edit, and drops each request that a later edit outdates.

This module stops the work of a dropped request, and keeps the requests about one job from running side by side.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, Request

from eltmaestro_provider.cancellation import Cancellation, Stopped

_POLL_SECONDS = 0.05
_AGAIN_SECONDS = 0.5
_TURNS: dict[Hashable, threading.Lock] = {}


async def _cancel_on_disconnect(request: Request, cancellation: Cancellation) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    # A database ignores an interrupt that comes just before its query, so this repeats until the route has ended.
    while True:
        await asyncio.to_thread(cancellation.cancel, Stopped("the page no longer waits for the answer"))
        await asyncio.sleep(_AGAIN_SECONDS)


async def _cancellation(request: Request) -> AsyncIterator[Cancellation]:
    cancellation = Cancellation()
    watcher = asyncio.create_task(_cancel_on_disconnect(request, cancellation))
    try:
        yield cancellation
    finally:
        watcher.cancel()
        cancellation.cancel()  # A server that is shutting down leaves a route while its thread still works.


WhileAwaited = Annotated[Cancellation, Depends(_cancellation)]
"""This is cancelled when the client goes away."""


@contextmanager
def in_turn(key: Hashable, cancellation: Cancellation) -> Iterator[None]:
    """Wait until no other block has this key. A request that is dropped meanwhile never begins its work."""
    lock = _TURNS.setdefault(key, threading.Lock())
    while not lock.acquire(timeout=_POLL_SECONDS):
        cancellation.check()
    try:
        cancellation.check()
        yield
    finally:
        lock.release()
