"""What is known of a slide's files without opening them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from stat import S_ISREG
from typing import Any

import xxhash

from wsidask.errors import FatalStorageError, NotFoundError, StorageError
from wsidask.storage import AFTER_RETRIES, StorageOptions, is_http, locate, public_url, retrying

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DICOM_MAGIC = b"DICM"
"""It follows a preamble of 128 bytes."""

_LISTED_FLAT = ("s3://", "s3a://", "gs://", "gcs://")
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")


@dataclass(frozen=True, slots=True)
class SlideFile:
    url: str
    """The public form of the address, which may be stored and shown."""
    address: str = field(repr=False)
    size: int
    stamp: str
    """Changes when any file of the slide does. It is empty if the file could not be reached."""
    members: tuple[SlideFile, ...] = field(default=(), repr=False)
    """Every file of a slide that has several. `size` is then their sum."""

    @classmethod
    def at(cls, address: str, size: int, version: object) -> SlideFile:
        url = address if address.startswith("/") and address.isascii() else public_url(address)
        return cls(url, address, size, f"{size}-{version}")

    @classmethod
    def unreachable(cls, address: str) -> SlideFile:
        return cls(public_url(address), address, 0, "")

    @property
    def suffix(self) -> str:
        return suffix_of(self.url)

    def standing_for(self, members: Sequence[SlideFile]) -> SlideFile:
        """The slide that is named by this file and made of these."""
        ordered = tuple(sorted(members, key=lambda member: member.url))
        stamp = xxhash.xxh3_64_hexdigest(" ".join(member.stamp for member in ordered).encode())
        size = sum(member.size for member in ordered)
        return replace(self, size=size, stamp=f"{size}-{stamp}", members=ordered)


def suffix_of(url: str) -> str:
    dot = url.rfind(".")
    return url[dot:].lower() if dot > url.rfind("/") + 1 else ""


def in_parallel[T, R](request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Make a request for each item, many at a time. The first error cancels the rest."""
    if len(items) < 2:
        return [request(item) for item in items]
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(request, items, buffersize=256))


def stat_file(address: str, options: StorageOptions | None) -> SlideFile | None:
    """The file at an absolute address, or None if that is a folder."""
    if "://" not in address:
        status = retrying(lambda: os.stat(address), address)
        return SlideFile.at(address, status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else None
    if is_http(address):
        from wsidask.slides.http import size_and_version

        return SlideFile.at(address, *size_and_version(address, options))
    fs, path = locate(address, options)
    try:
        info = retrying(lambda: fs.info(path), address)
    except FatalStorageError:
        raise
    except StorageError as error:
        if AFTER_RETRIES not in str(error):
            _raise_if_fatal(lambda: fs.cat_file(f"{path}/-", start=0, end=1), address)
        raise
    return None if info["type"] == "directory" else _from_info(address, info)


def _raise_if_fatal(get: Callable[[], object], address: str) -> None:
    """S3 says why it refuses, expired credentials for one, only in the body of an answer to a GET."""
    try:
        retrying(get, address)
    except FatalStorageError:
        raise
    except StorageError, NotFoundError:
        return


def list_files(folder: str, options: StorageOptions | None, depth: int | None = None) -> list[SlideFile]:
    """The files under a folder, down to a depth at which 1 is the folder's own. A missing one has none.

    The list is complete, or there is an error.
    """
    if is_http(folder):
        return []
    try:
        if "://" not in folder:
            return retrying(lambda: list(_walk(folder, depth, frozenset())), folder)
        fs, path = locate(folder, options)
        if depth is None and folder.startswith(_LISTED_FLAT):
            found = retrying(lambda: list(fs.find(path, detail=True).values()), folder)
        else:
            found = _walk_remote(fs, path, depth, folder)
    except NotFoundError:
        return []
    inside, prefix = path.strip("/"), folder.rstrip("/")
    return [
        _from_info(f"{prefix}/{info['name'].lstrip('/').removeprefix(inside).lstrip('/')}", info)
        for info in found
        if info["type"] != "directory" and info["name"].strip("/") != inside and info["name"][-1] != "/"
    ]


def _walk_remote(fs: Any, path: str, depth: int | None, address: str) -> list[Mapping[str, Any]]:
    """fsspec's own walk leaves out, without a word, any folder that it fails to list."""

    def entries(folder: str) -> list[Mapping[str, Any]]:
        try:
            listed = retrying(lambda: fs.ls(folder, detail=True), address)
        except NotFoundError:
            return []
        return [info for info in listed if info["name"].strip("/") != folder.strip("/")]

    found, folders = list[Mapping[str, Any]](), [path]
    while folders and depth != 0:
        level = [info for listed in in_parallel(entries, folders) for info in listed]
        found += level
        folders, depth = [info["name"] for info in level if info["type"] == "directory"], depth and depth - 1
    return found


def _from_info(address: str, info: Mapping[str, Any]) -> SlideFile:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    version = version.timestamp() if isinstance(version, datetime) else version
    return SlideFile.at(address, info["size"], str(version).strip('"'))


def _walk(folder: str, depth: int | None, above: frozenset[str]) -> Iterator[SlideFile]:
    """Follows links, as archives are often farms of them, but not in circles."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as entries:
        listed = list(entries)
    for entry in listed:
        path = f"{folder.rstrip('/')}/{entry.name}"
        try:
            if entry.is_dir():
                if depth != 1 and not is_litter(entry.name):
                    yield from _walk(path, depth and depth - 1, above | {real})
            elif S_ISREG((status := entry.stat()).st_mode):
                yield SlideFile.at(path, status.st_size, status.st_mtime_ns)
        except OSError as error:
            if entry.is_symlink() or isinstance(error, FileNotFoundError):
                yield SlideFile.unreachable(path)
            else:
                raise StorageError(f"{path} cannot be listed: {error.strerror}") from None


def is_litter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and file servers leave about."""
    system = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "#recycle", "lost+found", "System Volume Information")
    return name.startswith((".", "~$")) or name in system
