"""URLs and file systems: where an object is, what may be said of it, and when to try again."""

import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import fsspec
import tenacity
from fsspec import AbstractFileSystem

from wsidask.errors import FatalStorageError, InputError, NotFoundError, StorageError, WsidaskError

Location: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any]
T = TypeVar("T")

ATTEMPTS = 7
_FATAL = re.compile(r"expired|credentials|access key|signature|storage.*full|quota", re.IGNORECASE)


def redact(text: str) -> str:
    """Drop the user, the password and the signed query from every URL in a text."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def absolute(location: Location) -> str:
    """An address that means the same in every process: an absolute path, or the URL as given."""
    address = os.fspath(location).removeprefix("file://")
    return address if "://" in address else os.path.abspath(os.path.expanduser(address))


def public_url(location: Location) -> str:
    """The form of an address that may be stored and shown."""
    return redact(absolute(location))


def locate(location: Location, options: StorageOptions | None = None) -> tuple[AbstractFileSystem, str]:
    """The file system that holds a location, with no listing cache, and the path on it."""
    try:
        fs, path = fsspec.url_to_fs(absolute(location), **{"use_listings_cache": False, **(options or {})})
    except (ImportError, ValueError) as error:
        raise InputError(redact(f"cannot open {location}: {error}")) from None
    return fs, path


def retrying(action: Callable[[], T], location: Location) -> T:
    """Run a storage request, backing off on throttling, time-outs and dropped connections."""
    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=tenacity.wait_random_exponential(0.2, max=10),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        reraise=True,
    )
    try:
        return attempts(action)
    except (WsidaskError, FileExistsError):
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{public_url(location)} does not exist") from None
    except Exception as error:
        kind = FatalStorageError if _is_fatal(error) else StorageError
        raise kind(redact(f"{location}: {str(error) or type(error).__name__}")) from None


def _is_fatal(error: BaseException) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return True
    return getattr(error, "filename", None) is None and bool(_FATAL.search(redact(str(error))))


def _is_transient(error: BaseException) -> bool:
    settled = (
        WsidaskError,
        FileNotFoundError,
        FileExistsError,
        PermissionError,
        IsADirectoryError,
        NotADirectoryError,
    )
    return isinstance(error, Exception) and not isinstance(error, settled) and not _is_fatal(error)
