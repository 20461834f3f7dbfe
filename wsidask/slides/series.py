"""Which DICOM files make one slide. The answers are kept on disk, so that a rerun reads no header."""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from importlib.util import find_spec

import xxhash

from wsidask.errors import FatalStorageError, NotFoundError, StorageError
from wsidask.slides.files import DICOM_MAGIC, TIFF_MAGIC, SlideFile, in_parallel
from wsidask.slides.kinds import DICOMS
from wsidask.slides.ranges import Source
from wsidask.storage import StorageOptions, cache_folder

# What a file is, in place of the hash of its series' UID.
_NO_SLIDE, _TIFF, _DAMAGED, _NEEDS_PYDICOM, _UNREACHED = b"other", b"tiff", b"damaged", b"extra", b"unreached"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUIDS_ONLY = re.compile(rf"(?i)/({_UUID})/{_UUID}\.dcm$")


def group_series(
    files: Sequence[SlideFile], options: StorageOptions | None
) -> tuple[list[SlideFile], list[SlideFile]]:
    """The slides that these files make, going by their content, and the files that are part of none.

    A series is named by its largest file. Files that cannot be fetched join their folder's series, if it has
    just one, so that it fails whole and is not read without its finest level.
    """
    keys = [_hashed(f"{file.url} {file.stamp}") for file in files]
    series_of = _recall(keys)
    unread = {key: file for key, file in zip(keys, files, strict=True) if key not in series_of}
    read = dict(zip(unread, in_parallel(lambda f: _series(f, options), list(unread.values())), strict=True))
    _remember({key: series for key, series in read.items() if series not in (_UNREACHED, _NEEDS_PYDICOM)})
    series_of |= read
    slides, others = [], []
    folders: dict[str, dict[bytes, list[SlideFile]]] = defaultdict(lambda: defaultdict(list))
    for key, file in zip(keys, files, strict=True):
        if (series := series_of[key]) == _NO_SLIDE:
            others.append(file)
        elif series in (_TIFF, _DAMAGED):
            slides.append(file.standing_for([file]) if file.suffix in DICOMS else file)
        else:
            folders[file.url.rpartition("/")[0]][series].append(file)
    for groups in folders.values():
        if len(groups) == 2 and (unreached := groups.pop(_UNREACHED, None)):
            next(iter(groups.values())).extend(unreached)
        slides += [max(group, key=lambda f: (f.size, f.url)).standing_for(group) for group in groups.values()]
    return slides, others


def header_names(files: Iterable[SlideFile], options: StorageOptions | None = None) -> dict[str, str]:
    """By URL, a name for each series whose folder and files have only UUIDs, as in the Imaging Data Commons.

    It is the slide's own identifier in its header, or else its folder's name. Other series keep their files'
    names, since a hospital's identifiers are what its labels say.
    """
    unnamed = [(file, found[1]) for file in files if (found := _UUIDS_ONLY.search(file.url))]
    names = in_parallel(lambda pair: _container(pair[0], options) or pair[1], unnamed)
    return {file.url: name for (file, _), name in zip(unnamed, names, strict=True)}


def _container(file: SlideFile, options: StorageOptions | None) -> str:
    with suppress(ImportError, StorageError, NotFoundError):  # It fails, and says why, when it is read.
        from wsidask.slides.dicom import container_identifier

        with closing(Source(max(file.members or [file], key=lambda f: f.size), options)) as source:
            return re.sub(r"[^\w.-]+", "_", container_identifier(source)).strip("_.")
    return ""


def _series(file: SlideFile, options: StorageOptions | None) -> bytes:
    try:
        with closing(Source(file, options)) as source:
            if source.head[128:132] != DICOM_MAGIC:
                is_tiff = source.head.startswith(TIFF_MAGIC)
                return _TIFF if is_tiff else _DAMAGED if file.suffix in DICOMS else _NO_SLIDE
            if not find_spec("pydicom"):
                return _NO_SLIDE if file.url.endswith("/DICOMDIR") else _NEEDS_PYDICOM
            from wsidask.slides.dicom import series_uid

            uid = series_uid(source)
    except FatalStorageError:
        raise
    except StorageError, NotFoundError:
        return _UNREACHED
    return _DAMAGED if uid is None else _hashed(uid) if uid else _NO_SLIDE


def _hashed(text: str) -> bytes:
    """The cache holds only hashes, so it reveals no name of a slide that was since removed."""
    return xxhash.xxh3_128_digest(os.fsencode(text))


def _cache() -> sqlite3.Connection:
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    cache = sqlite3.connect(folder / "file-contents.sqlite")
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
