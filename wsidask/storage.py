"""URLs and file systems: where an object is, what may be said of it, and when to try again."""

import errno
import inspect
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tenacity

from wsidask.errors import FatalStorageError, InputError, NotFoundError, StorageError, WsidaskError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

type Location = str | os.PathLike[str]
type StorageOptions = Mapping[str, Any]

ATTEMPTS = 8
BACKOFF_S = 0.2
STALL_S = 15
GIVE_UP_S = 40
"""No third or later attempt starts after this long, so that a stalled request errs within a minute."""
AFTER_RETRIES = ", even after retries"

_EXPIRED = "the credentials have expired; renew them and run again"
_REJECTED = "the credentials were rejected; check the access key and its secret"
_MISSING = "no credentials were found; supply some, or set the storage option anon=true for a public bucket"
_FULL = "the storage is full or over its quota; free some space and run again"
# By S3 error code or the name of botocore's exception. S3's own messages can quote the key and the token.
_FATAL = {
    **dict.fromkeys(["ExpiredToken", "TokenRefreshRequired", "RequestExpired"], _EXPIRED),
    **dict.fromkeys(["TokenRetrievalError", "UnauthorizedSSOTokenError", "SSOTokenLoadError"], _EXPIRED),
    **dict.fromkeys(["InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidSecurity"], _REJECTED),
    **dict.fromkeys(["InvalidToken", "InvalidTokenId", "InvalidClientTokenId"], _REJECTED),
    **dict.fromkeys(["NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"], _MISSING),
    **dict.fromkeys(["XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"], _FULL),
    "RequestTimeTooSkewed": "this machine's clock is too far from the server's; set it and run again",
}
_DENIED = "access was denied"
_ARCHIVED = (
    "the object is in an archive storage class (Glacier); restore it, wait until it is back, and run again"
)
_KMS_REFUSED = (
    "the KMS key that encrypts the object was refused; check that the key is enabled, "
    "and that these credentials have kms:Decrypt on it, and kms:GenerateDataKey to write"
)
_THROTTLED = "it is throttling requests, so run again later, with fewer --workers"
_THROTTLING_CODE = re.compile(r"SlowDown|Throttl|TooManyRequests|RequestLimitExceeded")
_TRANSIENT_CODE = re.compile(
    "RequestTimeout|ConditionalRequestConflict|IncompleteBody|KMS.(KMSInternal|DependencyTimeout)|"
    + _THROTTLING_CODE.pattern
)
_TRANSIENT_ERRNOS = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ENETDOWN, errno.EHOSTUNREACH}
# Classes go by name, so that telling them apart imports neither botocore nor aiohttp.
_TRANSIENT_CLASSES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteRead", "IncompleteReadError"),
    *("ResponseParserError", "ClientConnectionError", "ClientPayloadError", "FlexibleChecksumError"),
}
_CERTIFICATE_CLASSES = {"SSLCertVerificationError", "ClientConnectorCertificateError"}
_HTTP_OPTIONS = {"headers", "auth", "cookies", "ssl", "proxy", "proxy_auth", "timeout", "get_client"}


class HttpRefusal(Exception):
    """A web server's error, with the code and the message in its body if it is an object store."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status)
        self.response = {
            "ResponseMetadata": {"HTTPStatusCode": status},
            "Error": {"Code": code, "Message": message},
        }


def redact(text: str) -> str:
    """Drop the user, the password and the signed query from every URL in a text."""
    text = re.sub(r"(?<=://)(?:[^/:?\s\[]*:(?!\d*/)[^@\s]*@(?:[^/?\s]*@)?|[^/?\s]*@)", "", text)
    text = re.sub(
        r"(?i)((?<!http)(?<!https)://[^?\s]*)\?(?=\S*(?:sig|signature|token|secret|key|password)=)[^\s'\"]*",
        r"\1",
        text,
    )
    return re.sub(r"(?i)(https?://[^?\n]*?)\?\S*?(?=['\"]?[,:;)]*(?:\s|$))", r"\1", text)


def is_http(address: str) -> bool:
    return address[:8].lower().startswith(("http://", "https://"))


def absolute(location: Location) -> str:
    """An address that means the same in every process: an absolute path, or the URL as given.

    Its separator is the slash on Windows too.
    """
    address = os.fspath(location).removeprefix("file://")
    return address if "://" in address else os.path.abspath(os.path.expanduser(address)).replace(os.sep, "/")


def public_url(location: Location) -> str:
    """The form of an address that may be stored and shown. Bytes that are not UTF-8 are escaped."""
    address = absolute(location)
    if "://" not in address:
        return address.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if is_http(address):
        address = address.partition("?")[0].partition("#")[0]
    return re.sub(r"(?<=://)(?:[^/:]*:(?!\d*/)[^@]*)?[^/]*@", "", redact(address), count=1)


def cache_folder() -> Path:
    """Where this machine keeps what it can fetch or work out again."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("WSIDASK_CACHE") or user_cache_dir("wsidask"))


def locate(location: Location, options: StorageOptions | None = None) -> tuple[AbstractFileSystem, str]:
    """The file system that holds a location, with no listing cache, and the path on it.

    An S3 file system makes one attempt a request: call it through `retrying`.
    """
    import fsspec

    address = absolute(location)
    if "://" not in address:
        return fsspec.filesystem("file"), address
    settings = {"use_listings_cache": False, **(options or {})}
    is_s3 = address.startswith(("s3://", "s3a://"))
    if is_s3 and public_url(address) != address:
        raise InputError(
            f"{public_url(address)}: give S3 keys in a profile or the environment, not in the URL"
        )
    try:
        if is_http(address):
            return _http_file_system(settings), _encoded(address)
        if is_s3:
            once = {"retries": {"total_max_attempts": 1}, "read_timeout": STALL_S, "max_pool_connections": 32}
            settings["config_kwargs"] = once | settings.get("config_kwargs", {})
        fs, path = fsspec.url_to_fs(address, **settings)
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"cannot open {public_url(address)}: {_one_line(error, address)}") from None
    if is_s3:
        fs.retries = 1
    return fs, path


def _http_file_system(settings: dict[str, Any]) -> AbstractFileSystem:
    """One run may mix S3 and HTTP addresses under one set of options, so those of S3 are left out."""
    import aiohttp
    import fsspec

    known = inspect.signature(aiohttp.ClientSession).parameters
    session = {name: value for name, value in settings.get("client_kwargs", {}).items() if name in known}
    timeout = aiohttp.ClientTimeout(sock_connect=STALL_S, sock_read=STALL_S)
    request = {name: value for name, value in settings.items() if name in _HTTP_OPTIONS}
    return fsspec.filesystem("http", encoded=True, client_kwargs={"timeout": timeout, **session}, **request)


def _encoded(url: str) -> str:
    """Escape what may not stand in a URL and keep the escapes that are there: a signature covers them."""
    from urllib.parse import quote

    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", url), safe="%/:?#[]@!$&'()*+,;=")


def retrying[T](action: Callable[[], T], location: Location) -> T:
    """Run a storage request, backing off on throttling, time-outs and dropped connections."""
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=tenacity.wait_random_exponential(BACKOFF_S, max=10),
        stop=tenacity.stop_after_attempt(ATTEMPTS)
        | (tenacity.stop_after_attempt(2) & tenacity.stop_before_delay(GIVE_UP_S)),
        reraise=True,
    )
    try:
        return attempts(action)
    except WsidaskError, FileExistsError:
        raise
    except Exception as error:
        failure = _explained(error, location)
    # Raised out here so that the library's exception, which may hold a signature, is not its context.
    raise failure


def is_denied(error: StorageError) -> bool:
    """Whether the credentials lack the right, so that trying again cannot help."""
    return f": {_DENIED}; " in str(error)


def _explained(error: Exception, location: Location) -> WsidaskError:
    url = public_url(location)
    if reason := _fatal_reason(error):
        return FatalStorageError(f"{url}: {reason}")
    cause = _root(error)
    status, code = _response(cause)
    if code in ("InvalidObjectState", "BlobArchived"):
        return StorageError(f"{url}: {_ARCHIVED}")
    if status == 429 or _THROTTLING_CODE.search(code):
        return StorageError(
            f"{url}: the server answered {f'{status} {code}'.strip()}{AFTER_RETRIES}; {_THROTTLED}"
        )
    if _blames_kms(cause) and not _is_transient(error):
        return StorageError(f"{url}: {_KMS_REFUSED}")
    if status in (404, 410) or (not status and isinstance(cause, FileNotFoundError | NotADirectoryError)):
        return NotFoundError(f"{url} does not exist")
    signed = is_http(url) and "?" in os.fspath(location)
    if status in (401, 403) or (signed and code == "ExpiredToken"):
        hint = (
            "the signed URL has expired or is wrong" if signed else "check the credentials and their rights"
        )
        return StorageError(f"{url}: {_DENIED}; {hint}")
    if status == 400 and not code:
        return StorageError(f"{url}: the server answered 400; the credentials may have expired")
    reason = f"the server answered {status} {code}".strip() if status else _one_line(cause, location)
    return StorageError(f"{url}: {reason}{AFTER_RETRIES if _is_transient(error) else ''}")


def _root(error: BaseException) -> BaseException:
    """s3fs and fsspec wrap the real error in a built-in one, even a time-out in FileNotFoundError."""
    wrapped = type(error).__module__ == "builtins" and error.__cause__ is not None
    return _root(error.__cause__) if wrapped and error.__cause__ else error


def _response(error: BaseException) -> tuple[int, str]:
    """The HTTP status and the S3 error code behind an exception, or 0 and no code."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        code = str(response.get("Error", {}).get("Code", ""))
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), code if re.fullmatch(
            r"[A-Za-z.]+", code
        ) else ""
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and 300 <= status < 600 else 0, ""


def _blames_kms(error: BaseException) -> bool:
    """A missing right to the key comes as a plain AccessDenied, and only its message names KMS."""
    response = getattr(error, "response", None)
    said = response.get("Error", {}) if isinstance(response, dict) else {}
    is_named = re.search(r"\bkms:|\bKMS\b|customer master key", str(said.get("Message")))
    return bool(is_named) or str(said.get("Code")).startswith("KMS")


def _one_line(error: BaseException, location: Location) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return str(error.strerror)
    text = str(error).replace(os.fspath(location), public_url(location))
    return " ".join(redact(text).split())[:200] or type(error).__name__


def _fatal_reason(error: BaseException) -> str | None:
    cause = _root(error)
    status, code = _response(cause)
    if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or status == 507:
        return _FULL
    if isinstance(cause, RuntimeError) and "refreshed credentials are still expired" in str(cause):
        return _EXPIRED
    if isinstance(cause, HttpRefusal):
        return None  # Each signed URL has credentials of its own.
    return _FATAL.get(code or type(cause).__name__)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, WsidaskError) or _fatal_reason(error):
        return False
    cause = _root(error)
    status, code = _response(cause)
    if status:
        return status in (408, 429) or (status >= 500 and status != 501) or bool(_TRANSIENT_CODE.search(code))
    classes = {kind.__name__ for kind in type(cause).__mro__}
    if classes & _CERTIFICATE_CLASSES:
        return False
    return bool(classes & _TRANSIENT_CLASSES) or getattr(cause, "errno", None) in _TRANSIENT_ERRNOS
