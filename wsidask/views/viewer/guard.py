"""Every request passes here before any route sees it: who may ask, and how much they may send."""

from collections.abc import Mapping

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wsidask.views.viewer.access import Access

MAX_BODY_BYTES = 1 << 20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Passes on the requests that it admits, with the user's name as `scope["user"]`."""

    def __init__(self, app: ASGIApp, access: Access, body_bytes: Mapping[str, int]) -> None:
        """`body_bytes` has the paths that take more than `MAX_BODY_BYTES`."""
        self._app, self._access, self._body_bytes = app, access, body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http":
            return
        request, app = Request(scope), self._app
        try:
            scope["user"] = self._access.user(request)
            self._check_size(request)
        except HTTPException as refusal:
            app = _response(refusal, scope["path"])
        await app(scope, receive, send_with_headers)

    def _check_size(self, request: Request) -> None:
        if "transfer-encoding" in request.headers:
            raise HTTPException(411, "send the body with a Content-Length")
        sizes = (size for path, size in self._body_bytes.items() if request.scope["path"].endswith(path))
        if int(request.headers.get("content-length", 0)) > (limit := next(sizes, MAX_BODY_BYTES)):
            raise HTTPException(413, f"the request is larger than the limit of {limit >> 20:,} MiB")


def _response(refusal: HTTPException, path: str) -> Response:
    reason, headers = refusal.detail, {"Connection": "close", **(refusal.headers or {})}
    if "/api/" in path:
        return JSONResponse({"error": reason}, refusal.status_code, headers)
    return PlainTextResponse(f"{reason[0].upper()}{reason[1:]}.\n", refusal.status_code, headers)
