"""Who may ask, and how much they may send. Every request passes here before any route sees it."""

import re
import secrets
from collections.abc import Mapping

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE = "wsidask"
MAX_BODY_BYTES = 1 << 20
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Session:
    """What a browser holds in place of the token.

    A browser sends a host's cookies to all of its ports, and so to other people's servers on a shared
    machine. This cookie is tied to a path that they cannot know.
    """

    def __init__(self) -> None:
        self.path, self._secret = f"/{secrets.token_hex(8)}", secrets.token_hex(24)

    def grant(self, response: Response) -> None:
        response.set_cookie(COOKIE, self._secret, path=self.path, httponly=True, samesite="strict")

    def admits(self, request: Request) -> bool:
        own = f"http://{request.headers['host']}"
        return (
            request.scope["path"].startswith(self.path + "/")
            and request.headers.get("origin", own) == own
            and request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
            and _same(request.cookies.get(COOKIE, ""), self._secret)
        )


class Guard:
    def __init__(self, app: ASGIApp, token: str, session: Session, body_bytes: Mapping[str, int]) -> None:
        """`body_bytes` has the paths that take more than `MAX_BODY_BYTES`."""
        self._app, self._token, self._session, self._body_bytes = app, token, session, body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http":
            await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        path, headers = request.scope["path"], request.headers
        if not _LOOPBACK.fullmatch(headers.get("host", "")):
            return _refuse(403, "the viewer answers only as 127.0.0.1 or localhost", path)
        given = headers.get("authorization", "").partition(" ")[2] or request.query_params.get("token", "")
        if not (_same(given, self._token) or self._session.admits(request)):
            return _refuse(
                401, "the token is missing or wrong; open the last link that wsidask serve printed", path
            )
        if "transfer-encoding" in headers:
            return _refuse(411, "send the body with a Content-Length", path)
        limit = self._body_bytes.get(path.removeprefix(self._session.path), MAX_BODY_BYTES)
        if int(headers.get("content-length", 0)) > limit:
            return _refuse(413, f"the request is larger than the limit of {limit >> 20} MiB", path)
        return None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refuse(status: int, reason: str, path: str) -> Response:
    headers = {"Connection": "close"} | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    if "/api/" in path:
        return JSONResponse({"error": reason}, status, headers)
    return PlainTextResponse(f"{reason.capitalize()}.\n", status, headers)
