"""Asking the HTTP API."""

import json
import ssl
from http.client import HTTPConnection, HTTPSConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

QUERY = {"slide": "a.tiff", "box": [256, 0, 512, 512], "k": 12}


def connect(url):
    """A test's own proxy has a certificate that nobody signed."""
    if (parts := urlsplit(url)).scheme == "http":
        return HTTPConnection(parts.netloc, timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(parts.netloc, timeout=60, context=context)


def asker(viewer, signed_in=None):
    """A function that sends one request: with the token or, given a sign-in, through the proxy."""
    base = viewer.link.rstrip("/") if signed_in else viewer.url
    usual = signed_in or {"Authorization": f"Bearer {viewer.token}"}

    def ask(path, body=None, headers=None, **values):
        connection = connect(base)
        connection.request(
            "GET" if body is None else "POST",
            urlsplit(base).path + path + (f"?{urlencode(values, doseq=True)}" if values else ""),
            json.dumps(body) if isinstance(body, dict) else body,
            usual if headers is None else headers,
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        parsed = json.loads(content) if response.headers["Content-Type"] == "application/json" else None
        return SimpleNamespace(status=response.status, headers=response.headers, content=content, json=parsed)

    return ask


def places(hits):
    return [[hit[name] for name in ("rank", "slide_id", "x", "y", "width", "distance")] for hit in hits]
