"""Whole objects under one root URL, written durably."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem

from wsidask.errors import NotFoundError, StorageError
from wsidask.storage import Location, StorageOptions, absolute, locate, public_url, retrying

UNFINISHED = ".unfinished-"
_PURGE_RACES = 5


class Objects:
    def __init__(self, location: Location, options: StorageOptions | None = None) -> None:
        self.address = absolute(location).rstrip("/")
        self.options = dict(options or {})
        self.url = public_url(self.address)
        self._fs, self._root = locate(self.address, self.options)
        self.folder = Path(self._root) if isinstance(self._fs, LocalFileSystem) else None

    def __reduce__(self) -> tuple[object, ...]:
        return Objects, (self.address, self.options)

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """An object's bytes, or a range of them, or None if there is no such object."""

        def fetch(path: str) -> bytes | None:
            with suppress(FileNotFoundError, NotADirectoryError):
                return bytes(self._fs.cat_file(path, start=start, end=end))
            return None

        return self._request(key, fetch)

    def download(self, key: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(UNFINISHED + uuid.uuid4().hex)
        try:
            self._request(key, lambda path: self._fs.get_file(path, str(unfinished)))
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def write(self, key: str, content: bytes | memoryview) -> None:
        """Put an object in place, whole or not at all."""
        if not self.folder:
            self._request(key, lambda path: self._fs.pipe_file(path, bytes(content)))
            return
        for _ in range(_PURGE_RACES):
            with suppress(NotFoundError, FileExistsError):  # A purge took the folder from under the file.
                self._request(key, lambda path: _place(Path(path), content, os.replace))
                return
        raise StorageError(f"cannot write {self.url}/{key}: its folder keeps vanishing")

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless the key is taken, and say whether the key now holds this content."""

        def attempt(path: str) -> bool:
            try:
                if self.folder:
                    _place(Path(path), content, os.link)
                else:
                    self._fs.pipe_file(path, content, mode="create")
            except OSError:
                # Servers refuse in different words, and a retry can collide with its own first try.
                found = self.read(key)
                if found is None:
                    raise
                return found == content
            return True

        return self._request(key, attempt)

    def names(self, key: str = "") -> list[str]:
        """The names directly below a key."""
        try:
            paths = self._request(key, lambda path: self._fs.ls(path, detail=False))
        except NotFoundError:
            return []
        names = (path.rstrip("/").rpartition("/")[2] for path in paths)
        return sorted(name for name in names if not name.startswith(UNFINISHED))

    def delete(self, key: str) -> list[str]:
        """Delete everything below a key, and return the keys of the objects that could not be deleted.

        It looks again afterwards, since S3 reports a refusal key by key, in a reply that counts as success.
        """
        objects = self._request(key, self._fs.find)
        if self.folder:
            shutil.rmtree(self.folder / key, ignore_errors=True)
        elif objects:
            with suppress(NotFoundError):
                self._request(key, lambda _: self._fs.rm(objects))
        # A writer may since have added objects that it can never commit. The next collection gets those.
        left = set(self._request(key, self._fs.find)).intersection(objects)
        return sorted(path.removeprefix(f"{self._root}/") for path in left)

    def _request[T](self, key: str, action: Callable[[str], T]) -> T:
        return retrying(lambda: action(f"{self._root}/{key}".rstrip("/")), f"{self.url}/{key}")


def _place(path: Path, content: bytes | memoryview, name: Callable[[Path, Path], None]) -> None:
    """Give a file its name only when its content is on disk, then make the name durable too."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(UNFINISHED + uuid.uuid4().hex)
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        name(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
    if os.name == "posix":
        for entry in (path, *new_folders):
            descriptor = os.open(entry.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
