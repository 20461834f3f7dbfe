"""The viewer and its JSON API, on loopback and behind a token."""

import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from wsidask.errors import InputError, WsidaskError

if TYPE_CHECKING:
    from wsidask.archive.archive import Archive

PORT = 8765
MIN_TOKEN_LENGTH = 16


class Viewer(NamedTuple):
    url: str
    token: str
    thread: Thread

    @property
    def link(self) -> str:
        return f"{self.url}/?token={quote(self.token, safe='')}"


def serve(
    archive: Archive, *, port: int | None = None, token: str | None = None, label_column: str | None = None
) -> None:
    """Print the viewer's link, and serve until interrupted."""
    token = token or os.environ.get("WSIDASK_TOKEN")
    with serving(archive, port=port, token=token, label_column=label_column) as viewer:
        # Printed, not logged: logs are kept and shipped. A token of the user's own outlives this run.
        link = f"{viewer.url}/?token=YOUR_TOKEN" if token else viewer.link
        with suppress(KeyboardInterrupt):
            print(f"Open this link, and stop the viewer with Ctrl+C:\n  {link}", file=sys.stderr, flush=True)
            while viewer.thread.is_alive():
                time.sleep(1)


@contextmanager
def serving(
    archive: Archive, *, port: int | None = None, token: str | None = None, label_column: str | None = None
) -> Iterator[Viewer]:
    """Serve from a thread for as long as the block lasts."""
    if not all(map(find_spec, ("nicegui", "starlette", "uvicorn"))):
        raise WsidaskError("the viewer needs an extra: pip install 'wsidask[viewer]'")
    import uvicorn

    from wsidask.views.viewer.app import make_app
    from wsidask.views.viewer.live import Live

    token = token or secrets.token_hex(24)
    if len(token) < MIN_TOKEN_LENGTH or not token.isascii():
        raise InputError(f"a token needs at least {MIN_TOKEN_LENGTH} characters, all of them ASCII")
    with _listener(port) as listener:
        config = uvicorn.Config(
            make_app(Live(archive, label_column), token),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), name="wsidask-viewer", daemon=True)
        viewer = Viewer(f"http://127.0.0.1:{listener.getsockname()[1]}", token, thread)
        thread.start()
        try:
            yield viewer
        finally:
            server.should_exit = True
            thread.join()


def _listener(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listener(0)
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot listen on port {port}: {reason}; choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
