"""The routes, and the way from a request to a handler and back."""

from collections.abc import Callable
from html import escape
from inspect import signature
from pathlib import Path
from typing import Any

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from xstatic.pkg import leaflet

from wsidask.errors import InputError, NotFoundError, SlideError, WsidaskError
from wsidask.reports.pages import STYLE
from wsidask.storage import redact
from wsidask.views.viewer.access import Access
from wsidask.views.viewer.api import concepts, results, reviews, searches, slides
from wsidask.views.viewer.api.visit import Visit
from wsidask.views.viewer.guard import Guard
from wsidask.views.viewer.service import Service

type Handler = Callable[..., object]

_GETS: dict[str, Handler] = {
    "version": slides.version,
    "archive": slides.archive,
    "slides": slides.slides,
    "slide": slides.slide,
    "picture": slides.picture,
    "outside": slides.outside,
    "result": results.answer,
    "snapshot": results.snapshot,
    "map": results.similarity,
    "report": results.report,
    "geojson": results.annotations,
    "saved": reviews.saved,
    "review": reviews.review,
    "review/report": reviews.report,
    "concept": concepts.concept,
    "concept/table": concepts.table,
    "concept/file": concepts.file,
}
_POSTS: dict[str, Handler] = {
    "search": searches.search,
    "upload/delete": slides.discard,
    "review/create": reviews.create,
    "review/rename": reviews.rename,
    "review/delete": reviews.delete,
    "review/keep": reviews.keep,
    "review/note": reviews.note,
    "review/drop": reviews.drop,
    "concept/teach": concepts.teach,
    "concept/delete": concepts.delete,
}
_STATUSES = {
    msgspec.DecodeError: 400,
    UnicodeDecodeError: 400,
    ClientDisconnect: 400,
    InputError: 400,
    NotFoundError: 404,
    SlideError: 422,
    WsidaskError: 503,
}
_HERE = Path(__file__).parent


def make_app(service: Service, access: Access) -> ASGIApp:
    html = (_HERE / "page.html").read_text("utf-8").replace("{{ prefix }}", escape(access.prefix))

    async def page(_: Request) -> Response:
        response = HTMLResponse(html)
        access.welcome(response)
        return response

    async def style(_: Request) -> Response:
        return FileResponse(STYLE)

    async def handle(request: Request, handler: Handler, *arguments: object) -> Response:
        def respond() -> Response:
            service.refresh()
            answer = handler(Visit(service, request.user), *arguments)
            return answer if isinstance(answer, Response) else _json(answer)

        return await run_in_threadpool(respond)

    def route(path: str, handler: Handler, method: str) -> Route:
        _, arguments = (parameter.annotation for parameter in signature(handler).parameters.values())

        async def endpoint(request: Request) -> Response:
            if method == "GET":
                return await handle(request, handler, _from_address(request, arguments))
            return await handle(request, handler, msgspec.json.decode(await request.body(), type=arguments))

        return Route(f"/api/{path}", endpoint, methods=[method])

    async def search_image(request: Request) -> Response:
        asked = _from_address(request, searches.ImageSearch)
        return await handle(request, searches.search_image, asked, await request.body())

    async def upload(request: Request) -> Response:
        asked = _from_address(request, slides.Upload)
        with service.outside.receiving(int(request.headers.get("content-length", 0))) as received:
            async with await anyio.open_file(received, "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
            return await handle(request, slides.upload, asked, received)

    routes: list[BaseRoute] = [
        *(route(path, handler, "GET") for path, handler in _GETS.items()),
        *(route(path, handler, "POST") for path, handler in _POSTS.items()),
        Route("/api/search/image", search_image, methods=["POST"]),
        Route("/api/upload", upload, methods=["POST"]),
        Route("/", page),
        Route("/style.css", style),
        Mount("/static", StaticFiles(directory=_HERE / "static")),
        Mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR, follow_symlink=True)),
    ]
    app = Starlette(
        routes=[Mount(access.prefix, routes=routes), *routes],
        exception_handlers=dict.fromkeys([*_STATUSES, HTTPException, Exception], _failure),
    )
    large = {"/api/search/image": searches.MAX_PICTURE_BYTES, "/api/upload": slides.MAX_SLIDE_BYTES}
    return Guard(app, access, large)


def _from_address(request: Request, kind: type) -> Any:
    """The arguments in a query string."""
    given = request.query_params
    values: dict[str, object] = {name: value for name, value in given.items() if name != "token"}
    values |= {name: given.getlist(name) for name in ("where", "other", "per") if name in given}
    values |= {name: given[name].split(",") for name in ("box", "strip") if name in given}
    return msgspec.convert(values, kind, strict=False)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return _json({"error": redact(str(error))}, status)
    return _json({"error": "the viewer met a fault of its own, which it has printed where it runs"}, 500)
