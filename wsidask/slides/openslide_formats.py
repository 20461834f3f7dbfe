"""Formats whose tiles overlap or are scattered over several files, through the OpenSlide extra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from threading import Lock
from typing import Any

import numpy as np

from wsidask.errors import SlideError, SlideSetupError
from wsidask.slides.files import SlideFile
from wsidask.slides.level import Box, Level, Patch
from wsidask.slides.resolution import microns
from wsidask.slides.rgb import shrunk, to_rgb, white
from wsidask.slides.slide import Slide

SAFE_OPENSLIDE = (4, 0, 1)


def open_with_openslide(file: SlideFile, vendor: str, resources: ExitStack) -> Slide:
    if file.suffix == ".mrxs" and len(file.members) < 2:
        raise SlideError("the MIRAX slide's data folder, of the same name and beside it, is missing")
    if "://" in file.address:
        raise SlideSetupError(f"{vendor} is read by OpenSlide, which needs a local path; mount the storage")
    try:
        import openslide
    except ImportError:
        raise SlideSetupError(f"{vendor} needs an extra: pip install 'wsidask[openslide]'") from None
    if tuple(map(int, re.findall(r"\d+", openslide.__library_version__))) < SAFE_OPENSLIDE:
        raise SlideSetupError(
            f"{vendor} needs OpenSlide 4.0.1 or later, which mends a vulnerability, and this is "
            f"{openslide.__library_version__}: pip install --upgrade 'wsidask[openslide]'"
        )
    try:
        handle = _Handle(file.address)
    except openslide.OpenSlideError as error:
        reason = " ".join(str(error).split())[:200]
        raise SlideError(f"OpenSlide cannot read this {vendor} file: {reason}") from None
    resources.callback(handle.close)
    properties = handle.slide.properties
    if properties["openslide.vendor"] == "generic-tiff":
        raise SlideError(f"OpenSlide cannot stitch the overlapping tiles of this {vendor} file")
    levels = [_OpenSlideLevel(handle, number) for number in range(handle.slide.level_count)]
    mpp = microns(properties.get("openslide.mpp-x"), properties.get("openslide.mpp-y"))
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return Slide(properties["openslide.vendor"], levels, mpp, (left, top))


class _Handle:
    """After one error an OpenSlide object fails every call, so it is opened again."""

    def __init__(self, path: str) -> None:
        import openslide

        self._path, self._lock = path, Lock()
        self.slide = openslide.OpenSlide(path)

    def read(self, place: tuple[int, int], level: int, size: tuple[int, int]) -> Any:
        import openslide

        with self._lock:
            try:
                return self.slide.read_region(place, level, size)
            except openslide.OpenSlideError:
                self.slide.close()
            try:
                self.slide = openslide.OpenSlide(self._path)
            except openslide.OpenSlideError:
                raise SlideSetupError("the file could no longer be opened while it was being read") from None
            return None

    def close(self) -> None:
        self.slide.close()


class _OpenSlideLevel(Level):
    def __init__(self, handle: _Handle, number: int) -> None:
        super().__init__(*handle.slide.level_dimensions[number])
        self._handle, self._number = handle, number
        self.downsample = (handle.slide.level_downsamples[number],) * 2

    def read(self, boxes: Sequence[Box], shrink: int) -> Iterator[Patch]:
        scale = self.downsample[0] * shrink
        for left, top, right, bottom in boxes:
            width, height = right - left, bottom - top
            place = round(left * scale), round(top * scale)
            image = self._handle.read(place, self._number, (width * shrink, height * shrink))
            if image is None:
                yield Patch(white(height, width), np.ones((height, width), bool))
            else:
                yield Patch(shrunk(to_rgb(np.asarray(image)), shrink))
