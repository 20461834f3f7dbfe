"""Opening a slide with the reader that its content calls for."""

from contextlib import ExitStack, closing

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError, NotASlideError, SlideError, SlideSetupError, WsidaskError
from wsidask.slides.discovery import stat
from wsidask.slides.files import DICOM_MAGIC, TIFF_MAGIC, SlideFile
from wsidask.slides.kinds import OPENSLIDE_SUFFIXES, TIFFS, UNREAD_SUFFIXES
from wsidask.slides.level import MemoryLevel
from wsidask.slides.openslide_formats import open_with_openslide
from wsidask.slides.picture import open_bitmap, open_jpeg, open_png
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import Source
from wsidask.slides.rgb import to_rgb
from wsidask.slides.scenes import pick
from wsidask.slides.slide import Slide
from wsidask.slides.tiff import OverlappingTiles, open_tiff
from wsidask.storage import Location, StorageOptions


def open_slide(file: SlideFile | Location, options: StorageOptions | None = None, scene: int = 0) -> Slide:
    """Open one scanned region of a file; `Slide.scenes` says how many there are. Use it in a `with` block.

    It reads the headers, and a few tiles where they leave the bit depth or a page's role open.
    """
    if not isinstance(file, SlideFile):
        file = stat(file, options)
    elif not file.stamp:
        file = stat(file.address, options)
    with ExitStack() as resources, quietly():
        try:
            slide = _open(file, options, scene, resources)
            pick(range(slide.scenes), scene)
        except WsidaskError:
            raise
        except MemoryError:
            raise SlideSetupError("there was not enough memory to read the file's header") from None
        except Exception:
            raise SlideError("the file's header is damaged or cut short") from None
        slide.size_bytes, slide.close = file.size, resources.pop_all().close
    return slide


def image_slide(rgb: NDArray[np.uint8]) -> Slide:
    """An array of height x width x 3 bytes as a slide. A fourth channel is taken for alpha."""
    if rgb.ndim != 3 or rgb.shape[2] not in (3, 4) or rgb.dtype != np.uint8 or not rgb.size:
        raise InputError(f"an image must be height x width x 3 of uint8, not {rgb.shape} of {rgb.dtype}")
    level = MemoryLevel(rgb.shape[1], rgb.shape[0], lambda: to_rgb(np.ascontiguousarray(rgb)))
    return Slide("array", [level], None, size_bytes=rgb.nbytes)


def _open(file: SlideFile, options: StorageOptions | None, scene: int, resources: ExitStack) -> Slide:
    def source_of(member: SlideFile) -> Source:
        return resources.enter_context(closing(Source(member, options)))

    if name := UNREAD_SUFFIXES.get(file.suffix):
        raise SlideError(
            f"{name} ({file.suffix}) is not supported; "
            "convert or export the slide to SVS, OME-TIFF or DICOM, such as with its scanner's software"
        )
    if file.suffix in OPENSLIDE_SUFFIXES:
        return open_with_openslide(file, OPENSLIDE_SUFFIXES[file.suffix], resources)
    sources = [source_of(member) for member in file.members or [file]]
    source = max(sources, key=lambda source: source.size)
    if file.suffix in TIFFS:
        source.fetch_ends()
    head = source.head
    if head[128:132] == DICOM_MAGIC:  # Before TIFF: a file may be both.
        try:
            from wsidask.slides.dicom import open_dicom
        except ImportError:
            raise SlideSetupError("DICOM needs an extra: pip install 'wsidask[dicom]'") from None
        return open_dicom(sources, scene)
    if head.startswith(TIFF_MAGIC):
        try:
            return open_tiff(source, file.suffix, scene)
        except OverlappingTiles as vendor:
            return open_with_openslide(file, str(vendor), resources)
    if head.startswith(b"\x89PNG"):
        return open_png(source, head)
    if head.startswith(b"\xff\xd8\xff"):
        return open_jpeg(source)
    if head[8:12] == b"WEBP" or (head.startswith(b"BM") and file.suffix == ".bmp"):
        return open_bitmap(source)
    cause = "the content is of no known image format" if head else "the file is empty"
    raise NotASlideError(f"not a slide: {cause}")
