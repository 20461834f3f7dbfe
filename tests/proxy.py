"""A loopback HTTP proxy that counts what passes through it, and can be slow or fail on purpose.

with Proxy(s3_endpoint) as proxy:
    proxy.script("throttle", "drop")        # what happens to the next two requests
    read(url, proxy.options)
    assert proxy.requests == 3
"""

import http.client
import re
import threading
import time
from collections import deque
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REFUSALS = {
    "throttle": (503, "SlowDown"),
    "error": (500, "InternalError"),
    "expired": (400, "ExpiredToken"),
    "rejected": (403, "InvalidAccessKeyId"),
    "denied": (403, "AccessDenied"),
    "archived": (403, "InvalidObjectState"),
    "key disabled": (400, "KMS.DisabledException"),
    "key denied": (403, "AccessDenied"),
    "key throttled": (400, "ThrottlingException"),
    "full": (507, "XMinioStorageFull"),
}
"""Other faults: "drop" closes before answering, "cut" half way through, and "stall" never answers.
"locked" refuses a bulk delete as S3 does: key by key, with status 200."""


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream, latency_s=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.latency_s = urlsplit(upstream).netloc, latency_s
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.options = {"endpoint_url": self.url}
        self.fault = None
        """What happens to each request once the script has run out: a fault, or a function of the method
        and the path that gives one or None."""
        self.log = []
        """The method, the path, the Range header and the bytes of the answer, for each request."""
        self.closing = threading.Event()
        self._script = deque()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, *faults):
        self._script.extend(faults)

    def reset(self):
        self.log.clear()

    @property
    def requests(self):
        return len(self.log)

    @property
    def bytes(self):
        return sum(size for *_, size in self.log)

    def next_fault(self, method, path):
        with suppress(IndexError):
            return self._script.popleft()
        return self.fault(method, path) if callable(self.fault) else self.fault

    def handle_error(self, *_):
        """Clients that hang up are expected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.next_fault(self.command, self.path)
        time.sleep(proxy.latency_s)
        status, headers, body = 0, [], b""
        if fault in REFUSALS:
            status, code = REFUSALS[fault]
            # As S3 does, the message quotes the credentials.
            message = f"Refused {self.headers.get('Authorization')}"
            message += " is not authorized to perform: kms:Decrypt" * (fault == "key denied")
            body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
            headers = [("Content-Length", str(len(body))), ("Content-Type", "application/xml")]
        elif fault == "locked":
            keys = re.findall(r"<Key>.*?</Key>", sent.decode())
            errors = "".join(f"<Error>{key}<Code>AccessDenied</Code></Error>" for key in keys)
            status, body = 200, f"<DeleteResult>{errors}</DeleteResult>".encode()
            headers = [("Content-Length", str(len(body))), ("Content-Type", "application/xml")]
        elif fault not in ("drop", "stall"):
            with closing(http.client.HTTPConnection(proxy.upstream)) as upstream:
                upstream.request(self.command, self.path, sent or None, dict(self.headers))
                response = upstream.getresponse()
                status, body = response.status, response.read()
            own = ("connection", "transfer-encoding", "content-length")
            headers = [(name, value) for name, value in response.getheaders() if name.lower() not in own]
            headers.append(("Content-Length", response.getheader("Content-Length", str(len(body)))))
        proxy.log.append((self.command, self.path, self.headers.get("Range"), len(body)))
        self.close_connection = fault in ("drop", "cut", "stall")
        if fault == "stall":
            proxy.closing.wait()
        if status:
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass
