"""The viewer and its JSON API. It listens on loopback, behind a token or a department's sign-in proxy."""

import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from threading import Thread
from typing import NamedTuple, TypedDict, Unpack

from wsidask.errors import InputError, WsidaskError
from wsidask.lazy_types import Archive
from wsidask.storage import Location

PORT = 8765


class ServeOptions(TypedDict, total=False):
    """The keywords of `serve`, which describes them."""

    port: int | None
    token: str | None
    label_column: str | None
    outside: Location | Sequence[Location]
    rerank: str | None
    state: Location | None
    public_url: str | None
    proxy_secret: str | None
    audit_log: Location | None


class Viewer(NamedTuple):
    url: str
    """Where it listens."""
    token: str
    """Empty behind a proxy."""
    link: str
    """What a user opens."""
    thread: Thread


def serve(archive: Archive, **options: Unpack[ServeOptions]) -> None:
    """Print the viewer's link, and serve until interrupted.

    - `port`: on loopback. By default 8765, or a free one.
    - `token`: what every request must carry. By default `WSIDASK_TOKEN`, or a random one.
    - `label_column`: the metadata column with the diagnosis.
    - `outside`: folders or bucket prefixes whose slides users may open without indexing them.
    - `rerank`: the model, or "features", by which users may have hits re-ranked.
    - `state`: the local folder for reviews, concepts and uploads. By default, in the user's data folder.
    - `public_url`: the address at which a sign-in proxy offers the viewer. There is then no token.
    - `proxy_secret`: by which that proxy proves itself. By default `WSIDASK_PROXY_SECRET`.
    - `audit_log`: the file that says who saw which slide. Behind a proxy, `audit.jsonl` in `state`.
    """
    if not options.get("public_url"):
        options["token"] = options.get("token") or os.environ.get("WSIDASK_TOKEN")
    with serving(archive, **options) as viewer, suppress(KeyboardInterrupt):
        # Printed, not logged: logs are kept and shipped. A token of the user's own outlives this run.
        link = f"{viewer.url}/?token=YOUR_TOKEN" if options.get("token") else viewer.link
        print(f"Open this link, and stop the viewer with Ctrl+C:\n  {link}", file=sys.stderr, flush=True)
        while viewer.thread.is_alive():
            time.sleep(1)


@contextmanager
def serving(archive: Archive, **options: Unpack[ServeOptions]) -> Iterator[Viewer]:
    """As `serve`, but from a thread, for as long as the block lasts."""
    if not all(map(find_spec, ("starlette", "uvicorn", "xstatic"))):
        raise WsidaskError("the viewer needs an extra: pip install 'wsidask[viewer]'")
    import uvicorn

    from wsidask.views.viewer.access import Access, ProxyAccess, TokenAccess
    from wsidask.views.viewer.app import make_app
    from wsidask.views.viewer.service import Service

    access: Access
    token, port = options.get("token") or "", options.get("port")
    if public_url := options.get("public_url"):
        if token:
            raise InputError("behind a proxy there is no token; give one or the other")
        secret = options.get("proxy_secret") or os.environ.get("WSIDASK_PROXY_SECRET", "")
        access, port = ProxyAccess(public_url, secret), PORT if port is None else port
    else:
        access = TokenAccess(token := token or secrets.token_hex(24))
    with _listener(port) as listener, closing(Service(archive, options, access.entrance)) as service:
        config = uvicorn.Config(
            make_app(service, access),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than a proxy keeps an idle connection, so that it closes first.
            timeout_graceful_shutdown=2,
        )
        server, url = uvicorn.Server(config), f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = Thread(target=server.run, args=([listener],), name="wsidask-viewer", daemon=True)
        thread.start()
        try:
            yield Viewer(url, token, access.entrance if public_url else url + access.entrance, thread)
        finally:
            server.should_exit = True
            thread.join()


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", PORT if port is None else port), backlog=1024)
    except OSError as error:
        if port is None:
            return _listener(0)
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot listen on port {port}: {reason}; choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
