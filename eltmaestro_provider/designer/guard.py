"""Every request passes this guard, since the routes behind it run SQL and commands as the user.

The token keeps out the machine's other users, and other sites' pages. It is no cookie, because a browser would send a
cookie to every port of the host. The check of the host's name stops a site that points its own name at 127.0.0.1.
"""

from __future__ import annotations

import logging
import re
import secrets

from fastapi import Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.job.files import MAX_FILE_BYTES

log = logging.getLogger(__name__)

API = "/api"
MAX_BODY_BYTES = 4 * MAX_FILE_BYTES
"""JSON and UTF-8 make the largest job file up to three times as long, and its positions come with it."""

# Any port will do, since an SSH tunnel may give the designer another.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost)(?::[0-9]{1,5})?")
_OPEN_ADDRESS = "Open the address that eltmaestro design printed. It has a new token each time that it starts."
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; connect-src 'self'; font-src data:; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def refusal(request: Request, status: int, message: str) -> Response:
    """Answer the page's script in JSON, and a person who opened an address in plain text."""
    # A message may quote half of a character from the request, which UTF-8 cannot hold.
    message = SECRETS.mask(message).encode(errors="replace").decode()
    return JSONResponse({"message": message}, status) if _is_for_api(request) else PlainTextResponse(message, status)


def _is_for_api(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith(f"{API}/")


class RequestGuard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await self._answer(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, has_begun = Request(scope), False
        request.state.nonce = secrets.token_urlsafe(16)
        headers = _HEADERS | {"Content-Security-Policy": _POLICY.format(nonce=request.state.nonce)}

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                MutableHeaders(scope=message).update(headers)
            await send(message)

        try:
            await (self._refusal_of(request) or self._app)(scope, receive, send_with_headers)
        except Exception as error:
            # FastAPI's own handler for any exception lies outside this guard, so its answer would lack the headers.
            log.exception("The designer failed to answer %r", scope["path"])
            if not has_begun:
                message = f"The designer failed with {type(error).__name__}: {error}. Its terminal shows where."
                await refusal(request, 500, message)(scope, receive, send_with_headers)

    def _refusal_of(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not _LOOPBACK.fullmatch(host):
            return refusal(request, 403, f"The designer answers only as 127.0.0.1 or localhost. {_OPEN_ADDRESS}")
        if any(origin.lower() != f"http://{host}" for origin in request.headers.getlist("origin")):
            return refusal(request, 403, f"The designer answers only its own page. {_OPEN_ADDRESS}")
        if not self._has_token(request):
            return refusal(request, 403, f"The token is missing or wrong. {_OPEN_ADDRESS}")
        # The server reads no more than the stated length, so a body that states none is the only way past the limit.
        if "transfer-encoding" in request.headers:
            return refusal(request, 411, "The request does not state its length. Send it with Content-Length.")
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            message = f"The request is past the limit of {MAX_BODY_BYTES // 2**20} MB. Split the job."
            return refusal(request, 413, message)
        return None

    def _has_token(self, request: Request) -> bool:
        if _is_for_api(request):
            given, expected = request.headers.get("authorization", ""), f"Bearer {self._token}"
        else:
            given, expected = request.query_params.get("token", ""), self._token
        return secrets.compare_digest(given.encode(errors="replace"), expected.encode())
