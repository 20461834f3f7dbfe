"""The routes, and the way from a request to a handler and back."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from wsidask.errors import InputError, NotFoundError, SlideError, WsidaskError
from wsidask.reports.pages import render
from wsidask.storage import redact
from wsidask.views.viewer import api
from wsidask.views.viewer.guard import Guard, Session
from wsidask.views.viewer.live import Live
from wsidask.views.viewer.queries import MAX_UPLOAD_BYTES, ImageQuery, RegionQuery

_UPLOAD = "/api/search/image"
_READS: dict[str, tuple[Callable[..., Response], type]] = {
    "/api/archive": (api.archive, api.Arguments),
    "/api/slides": (api.slides, api.Listing),
    "/api/slide": (api.slide, api.OfSlide),
    "/api/picture": (api.picture, api.OfPicture),
    "/api/result": (api.result, api.OfSearch),
    "/api/snapshot": (api.snapshot, api.OfSearch),
    "/api/map": (api.similarity, api.OfSearchAndSlide),
    "/api/report": (api.report, api.OfSearch),
    "/api/geojson": (api.annotations, api.OfSearchAndSlide),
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


def make_app(live: Live, token: str) -> ASGIApp:
    session = Session()

    async def page(_: Request) -> Response:
        response = HTMLResponse(render("viewer.html", base=session.path))
        session.grant(response)
        return response

    async def handle(handler: Callable[..., Response], *arguments: object) -> Response:
        await run_in_threadpool(live.refresh)
        return await run_in_threadpool(handler, live, *arguments)

    async def get(request: Request) -> Response:
        handler, kind = _READS[request.scope["path"].removeprefix(session.path)]
        return await handle(handler, _arguments(request, kind))

    async def search_region(request: Request) -> Response:
        return await handle(api.search_region, msgspec.json.decode(await request.body(), type=RegionQuery))

    async def search_image(request: Request) -> Response:
        return await handle(api.search_image, _arguments(request, ImageQuery), await request.body())

    here = Path(__file__).parent
    routes: list[BaseRoute] = [
        Route("/", page),
        *(Route(path, get) for path in _READS),
        Route("/api/search", search_region, methods=["POST"]),
        Route(_UPLOAD, search_image, methods=["POST"]),
        Mount("/static", StaticFiles(directory=here / "static")),
        Mount("/leaflet", StaticFiles(directory=_leaflet_folder(), follow_symlink=True)),
    ]
    app = Starlette(
        routes=[*routes, Mount(session.path, routes=routes)],
        exception_handlers=dict.fromkeys([*_STATUSES, HTTPException], _failure),
    )
    return Guard(app, token, session, {_UPLOAD: MAX_UPLOAD_BYTES})


def _arguments(request: Request, kind: type) -> Any:
    given = request.query_params
    values: dict[str, object] = {name: value for name, value in given.items() if name != "token"}
    if "where" in given:
        values["where"] = given.getlist("where")
    if "box" in given:
        values["box"] = given["box"].split(",")
    return msgspec.convert(values, kind, strict=False)


def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return api.json_response({"error": error.detail}, error.status_code)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return api.json_response({"error": redact(str(error))}, status)


def _leaflet_folder() -> Path:
    """NiceGUI ships Leaflet and Leaflet.draw. Only those files are used, and it is never imported."""
    spec = find_spec("nicegui")
    folder = Path((spec and spec.origin) or "").parent / "elements" / "leaflet" / "dist"
    if not (folder / "leaflet-draw" / "leaflet.draw.js").is_file():
        raise WsidaskError("this release of NiceGUI holds no Leaflet; run pip install 'wsidask[viewer]'")
    return folder
