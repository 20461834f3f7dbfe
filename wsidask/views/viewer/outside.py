"""Slides that are not in the archive: uploads, and those under the folders that `serve` was given.

A request names one by an id. The id is looked up among the files that exist, and never becomes a path.
"""

import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from wsidask.errors import InputError, NotFoundError, WsidaskError
from wsidask.slides import SlideFile, discover, open_slide, stat
from wsidask.storage import Location, StorageOptions, absolute, locate, public_url

PREFIX = "outside:"
UPLOAD_DAYS = 7
"""How long an upload is kept if no review or concept uses it."""
LISTING_S = 10
"""How long a folder's listing is reused."""

# Formats that are whole in one file, by their first bytes. An index file such as VMS could name any path.
_SUFFIXES = {
    rb"II[*+]\0|MM\0[*+]": (
        ".tiff",
        ".tif",
        ".svs",
        ".ndpi",
        ".scn",
        ".bif",
        ".qptiff",
        ".btf",
        ".tf2",
        ".tf8",
    ),
    rb".{128}DICM": (".dcm", ".dicom"),
    rb"ZISRAWFILE": (".czi",),
    rb"\x89PNG": (".png",),
    rb"\xff\xd8\xff": (".jpg", ".jpeg"),
    rb"RIFF.{4}WEBP": (".webp",),
    rb"BM": (".bmp",),
}


class OutsideSlide(NamedTuple):
    slide_id: str
    name: str
    file: SlideFile
    uploaded: bool


class OutsideSlides:
    def __init__(
        self,
        uploads: Path,
        folders: Sequence[Location],
        options: StorageOptions | None,
        was_removed: Callable[[SlideFile], bool],
    ) -> None:
        """`was_removed` tells the files that have been removed from the archive. They are not offered."""
        self._uploads, self._options, self._was_removed = uploads, options, was_removed
        self.folders = [absolute(folder).rstrip("/") for folder in folders]
        self._lock, self._listed_at = Lock(), -float("inf")
        self._listed: dict[str, OutsideSlide] = {}
        for folder in self.folders:
            fs, path = locate(folder, options)
            if fs.isfile(path) or ("://" not in folder and not fs.isdir(path)):
                raise InputError(f"--outside takes a folder, and {public_url(folder)} is none")

    def offered_to(self, user: str) -> list[OutsideSlide]:
        """The user's own uploads, newest first, and then the folders' slides."""
        own = sorted(self._uploads.glob(f"{_initials(user)}*/*"), key=os.path.getmtime, reverse=True)
        return [*map(_uploaded, own), *self._in_folders(fresh=True).values()]

    def get(self, slide_id: str) -> OutsideSlide:
        """Anyone who knows an upload's id may see it, as a colleague does from a review."""
        if found := re.fullmatch(f"{PREFIX}([0-9a-f]{{40}})", slide_id):
            for file in self._uploads.glob(f"{found[1]}/*"):
                return _uploaded(file)
            slide = self._in_folders(fresh=False).get(slide_id) or self._in_folders(fresh=True).get(slide_id)
            if slide and any(_lies_in(folder, slide.file) for folder in self.folders):
                return slide
        raise NotFoundError("that slide is no longer there: it was deleted, moved or removed")

    @contextmanager
    def receiving(self, size: int) -> Iterator[Path]:
        """A file to write an upload to. What `accept` has not taken by the end of the block is deleted."""
        self._uploads.mkdir(exist_ok=True)
        if size > shutil.disk_usage(self._uploads).free / 2:
            raise InputError("the viewer's disk has too little room for this slide")
        file = self._uploads / f"{secrets.token_hex(16)}.part"
        try:
            yield file
        finally:
            file.unlink(missing_ok=True)

    def accept(self, received: Path, name: str, user: str) -> OutsideSlide:
        """Keep an upload under its own name, if it is a slide or a picture that can be read."""
        folder = self._uploads / (_initials(user) + received.stem)
        file = folder / _file_name(name, received)
        folder.mkdir()
        try:
            slide = _uploaded(received.rename(file))
            if self._was_removed(slide.file):
                raise InputError("it has been removed from the archive")
            open_slide(slide.file).close()
        except WsidaskError as error:
            shutil.rmtree(folder)
            raise InputError(f"cannot open {file.name}: {error}") from None
        return slide

    def discard(self, slide_id: str, user: str) -> None:
        if not (slide := self.get(slide_id)).uploaded or not slide_id.startswith(PREFIX + _initials(user)):
            raise InputError("only your own uploads can be deleted")
        shutil.rmtree(Path(slide.file.address).parent)

    def tidy(self, used: Collection[str]) -> None:
        """Let go of what has been removed from the archive, and of old uploads whose ids are not in use."""
        expired = time.time() - UPLOAD_DAYS * 86400
        with self._lock:
            self._listed = {key: s for key, s in self._listed.items() if not self._was_removed(s.file)}
        for file in [*self._uploads.glob("*.part"), *self._uploads.glob("*/*")]:
            with suppress(OSError):  # Its owner may be deleting it too.
                is_old = file.stat().st_mtime < expired and PREFIX + file.parent.name not in used
                if file.suffix == ".part":
                    if is_old:
                        file.unlink()
                elif is_old or self._was_removed(stat(file)):
                    shutil.rmtree(file.parent)

    def _in_folders(self, fresh: bool) -> dict[str, OutsideSlide]:
        if fresh:
            with self._lock:
                if time.monotonic() > self._listed_at + LISTING_S:
                    self._listed = {s.slide_id: s for folder in self.folders for s in self._list(folder)}
                    self._listed_at = time.monotonic()
        return self._listed

    def _list(self, folder: str) -> Iterator[OutsideSlide]:
        try:
            files = discover([folder], self._options)
        except InputError, NotFoundError:  # It is empty just now.
            return
        for file in files:
            if file.stamp and _lies_in(folder, file) and not self._was_removed(file):
                # Another case may come to have this name, and must not take this one's place in a review.
                key = hashlib.sha256(f"{file.url}\n{file.stamp}".encode()).hexdigest()[:40]
                yield OutsideSlide(PREFIX + key, file.url.removeprefix(public_url(folder))[1:], file, False)


def _lies_in(folder: str, file: SlideFile) -> bool:
    """Whether all of a slide's files are under the folder, once links are followed."""
    if "://" in folder:
        return file.address.startswith(folder + "/")
    root = Path(folder).resolve()
    return all(Path(part.address).resolve().is_relative_to(root) for part in (file, *file.members))


def _initials(user: str) -> str:
    """How the ids of one user's uploads begin."""
    return hashlib.sha256(user.encode()).hexdigest()[:8]


def _uploaded(file: Path) -> OutsideSlide:
    return OutsideSlide(PREFIX + file.parent.name, file.name, stat(file), True)


def _file_name(name: str, received: Path) -> str:
    """A safe name, with a suffix that suits the content."""
    with received.open("rb") as file:
        head = file.read(132)
    stem, suffix = os.path.splitext(re.sub(r"[^\w.() -]", "_", name).lstrip(". "))
    # The main file of a MIRAX or VSI slide is a plain picture of the glass, which may show the label.
    is_other_format = suffix[1:].isalpha() and not any(
        suffix.lower() in known for known in _SUFFIXES.values()
    )
    for mark, suffixes in _SUFFIXES.items():
        if re.match(mark, head, re.DOTALL) and not is_other_format:
            stem = stem.encode()[:200].decode(errors="ignore") or "upload"
            return stem + (suffix.lower() if suffix.lower() in suffixes else suffixes[0])
    raise InputError(
        "an upload must be one file of TIFF, SVS, NDPI, SCN, BIF, CZI or DICOM, or a picture; "
        "a slide of several files can be opened from a folder given to wsidask serve --outside"
    )
