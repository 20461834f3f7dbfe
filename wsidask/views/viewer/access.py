"""Who is asking: the holder of a token on loopback, or a user whom a sign-in proxy vouches for."""

import hmac
import re
from typing import Protocol
from urllib.parse import quote, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from wsidask.errors import InputError

MIN_SECRET_LENGTH = 16
COOKIE = "wsidask"
SECRET_HEADER, USER_HEADER = "X-Wsidask-Proxy-Secret", "X-Forwarded-User"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Access(Protocol):
    prefix: str
    """The path under which a browser finds the page and the routes. They also answer without it."""
    entrance: str
    """The address that lets another browser in: whole, or from the path on."""

    def user(self, request: Request) -> str:
        """The asker's name, which is empty for the holder of a token. Raises `HTTPException` to refuse."""

    def welcome(self, page: Response) -> None:
        """Give the browser what its later requests need."""


class TokenAccess:
    """A browser holds a cookie in place of the token.

    It would send a host's cookies to all of its ports, and so to other people's servers on a shared machine.
    So the cookie is tied to a path that they cannot know. Both derive from the token, and last as long.
    """

    def __init__(self, token: str) -> None:
        self._token = _checked(token, "a token")
        path, self._cookie = (
            hmac.digest(token.encode(), use, "sha256").hex() for use in (b"path", b"cookie")
        )
        self.prefix, self.entrance = f"/{path[:16]}", f"/?token={quote(token, safe='')}"

    def user(self, request: Request) -> str:
        headers = request.headers
        if not _LOOPBACK.fullmatch(headers.get("host", "")):
            raise HTTPException(403, "the viewer answers only as 127.0.0.1 or localhost")
        given = headers.get("authorization", "").partition(" ")[2] or request.query_params.get("token", "")
        if _same(given, self._token) or (
            request.scope["path"].startswith(self.prefix + "/")
            and _is_from(f"http://{headers['host']}", request)
            and _same(request.cookies.get(COOKIE, ""), self._cookie)
        ):
            return ""
        reason = "the token is missing or wrong; open the last link that wsidask serve printed"
        raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    def welcome(self, page: Response) -> None:
        page.set_cookie(COOKIE, self._cookie, path=self.prefix, httponly=True, samesite="strict")


class ProxyAccess:
    """The user's name is believed only beside the secret that the proxy shares with this server."""

    def __init__(self, public_url: str, secret: str) -> None:
        parts = urlsplit(public_url)
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w~-][\w.~-]*)*/?", public_url, re.ASCII):
            raise InputError("--public-url is the address that users open, like https://example.org/slides/")
        self._secret = _checked(secret, "behind a proxy, WSIDASK_PROXY_SECRET")
        usual_port = ":443" if parts.scheme == "https" else ":80"
        self._origin = f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}"
        self.prefix = parts.path.rstrip("/")
        self.entrance = f"{self._origin}{self.prefix}/"

    def user(self, request: Request) -> str:
        if not _same(request.headers.get(SECRET_HEADER, ""), self._secret):
            raise HTTPException(401, f"this viewer answers only through its proxy, at {self.entrance}")
        names = request.headers.getlist(USER_HEADER)
        if len(names) != 1 or not names[0].strip():
            raise HTTPException(401, f"the proxy must name one signed-in user in {USER_HEADER}")
        # A browser signs in to the proxy for any site's requests. Other sites may only link to the page.
        is_page = request.scope["path"] in ("/", self.prefix + "/")
        if not (is_page or _is_from(self._origin, request)):
            raise HTTPException(403, f"only the viewer's own page, at {self.entrance}, may ask this")
        return names[0].encode("latin-1").decode(errors="backslashreplace")

    def welcome(self, page: Response) -> None:
        """The proxy keeps the session."""


def _is_from(origin: str, request: Request) -> bool:
    """Whether a request comes from a page of this origin, or from no page at all."""
    site = request.headers.get("sec-fetch-site", "none")
    return request.headers.get("origin", origin) == origin and site in ("none", "same-origin")


def _checked(secret: str, what: str) -> str:
    if len(secret) < MIN_SECRET_LENGTH or not secret.isascii():
        raise InputError(f"{what} needs at least {MIN_SECRET_LENGTH} characters, all of them ASCII")
    return secret


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
