import socket
import threading

import pytest

from wsidask.cluster import connect
from wsidask.errors import ClusterError


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"])
def test_a_server_that_is_no_scheduler_is_named(answer, monkeypatch):
    monkeypatch.setattr(connect, "CONNECT_SECONDS", 2)

    def serve():
        with server.accept()[0] as connection:
            connection.sendall(answer)
            over.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        over = threading.Event()
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(ClusterError, match="another kind of server"):
            connect.connect(f"127.0.0.1:{server.getsockname()[1]}")
        over.set()
