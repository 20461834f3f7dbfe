"""Local copies of a remote store's segments, so that they can be memory-mapped."""

import shutil
from collections.abc import Callable
from pathlib import Path

import xxhash

from wsidask.storage import cache_folder
from wsidask.store.objects import Objects


def local_path(objects: Objects, key: str) -> Path:
    """A file that holds the object: its own if the store is local, else a copy fetched once."""
    if objects.folder:
        return objects.folder / key
    path = _folder(objects) / key
    if not path.exists():
        _folder(objects).mkdir(mode=0o700, parents=True, exist_ok=True)
        objects.download(key, path)
    return path


def evict(objects: Objects, unwanted: Callable[[str], bool]) -> None:
    """Delete this machine's copies of the segments whose paths are unwanted."""
    for copy in _folder(objects).glob("segments/*"):
        if unwanted(f"segments/{copy.name}"):
            shutil.rmtree(copy, ignore_errors=True)


def _folder(objects: Objects) -> Path:
    return cache_folder() / "stores" / xxhash.xxh3_64_hexdigest(objects.url.encode())
