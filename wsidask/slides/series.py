"""Which DICOM files make one slide. The answers are kept on disk, so that a rerun reads no header."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib.util import find_spec

import xxhash

from wsidask.errors import FatalStorageError, NotFoundError, StorageError
from wsidask.slides.files import SlideFile
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions, cache_folder


def group_series(files: Sequence[SlideFile], options: StorageOptions | None) -> list[list[SlideFile]]:
    """The files of each series in each folder. A file that names no series stands alone."""
    keys = [_hashed(f"{file.url} {file.stamp}") for file in files]
    series_of = _recall(keys)
    unread = {key: file for key, file in zip(keys, files, strict=True) if key not in series_of}
    if not find_spec("pydicom"):
        series_of |= dict.fromkeys(unread, b"folder")  # Each folder then fails once, naming the extra.
    elif unread:
        with ThreadPoolExecutor(16) as pool:
            read = dict(
                zip(unread, pool.map(lambda file: _series(file, options), unread.values()), strict=True)
            )
        learnt = {key: series for key, series in read.items() if series is not None}
        _remember(learnt)
        series_of |= learnt
    groups = defaultdict(list)
    for key, file in zip(keys, files, strict=True):
        groups[file.url.rpartition("/")[0], series_of.get(key) or key].append(file)
    return list(groups.values())


def _series(file: SlideFile, options: StorageOptions | None) -> bytes | None:
    from wsidask.slides.dicom import series_uid

    try:
        with closing(Source(file, options)) as source:
            uid = series_uid(source)
    except FatalStorageError:
        raise
    except StorageError, NotFoundError:
        return None
    return _hashed(uid) if uid else b""


def _hashed(text: str) -> bytes:
    """The cache holds only hashes, so it reveals no name of a slide that was since removed."""
    return xxhash.xxh3_128_digest(os.fsencode(text))


def _cache() -> sqlite3.Connection:

    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    cache = sqlite3.connect(folder / "dicom-series.sqlite")
    cache.execute("CREATE TABLE IF NOT EXISTS series (file BLOB PRIMARY KEY, series BLOB) WITHOUT ROWID")
    return cache


def _recall(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    with suppress(sqlite3.Error, OSError), closing(_cache()) as cache:
        return dict(
            row for key in keys for row in cache.execute("SELECT * FROM series WHERE file = ?", [key])
        )
    return {}


def _remember(series_of: dict[bytes, bytes]) -> None:
    with suppress(sqlite3.Error, OSError), closing(_cache()) as cache, cache:
        cache.executemany("INSERT OR REPLACE INTO series VALUES (?, ?)", series_of.items())
