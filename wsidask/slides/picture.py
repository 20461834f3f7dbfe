"""Plain PNG and JPEG images as one-level slides. They state no resolution that can be trusted."""

import io
import struct
from collections.abc import Callable

import imagecodecs
import numpy as np

from wsidask.errors import SlideError
from wsidask.slides.codecs import MAX_DECODED_PIXELS, NOT_RGB, decode_jpeg, jpeg_shape
from wsidask.slides.depth import used_bits
from wsidask.slides.header_stream import HeaderStream
from wsidask.slides.level import MemoryLevel
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import Source
from wsidask.slides.rgb import Pixels, to_rgb
from wsidask.slides.slide import Slide

_GREY = NOT_RGB.format("one grey channel")


def open_png(source: Source, head: bytes) -> Slide:
    def decode(data: bytes) -> Pixels:
        samples = imagecodecs.png_decode(data)
        return to_rgb(samples, used_bits([samples]) if samples.itemsize > 1 else 8)

    width, height, _, colour_type = struct.unpack_from(">IIBB", head, 16)
    if not colour_type & 2:
        raise SlideError(_GREY)
    return _picture("png", width, height, source, decode)


def open_jpeg(source: Source) -> Slide:
    with HeaderStream(source) as stream:
        height, width, components = jpeg_shape(stream)
    if components < 3:
        raise SlideError(_GREY)
    return _picture("jpeg", width, height, source, lambda data: decode_jpeg(data, 1, width * height))


def open_bitmap(source: Source) -> Slide:
    """BMP and WebP, in which snapshots are sometimes saved."""
    from PIL import Image

    def decode(data: bytes) -> Pixels:
        return to_rgb(np.asarray(Image.open(io.BytesIO(data), formats=["BMP", "WEBP"]).convert("RGBA")))

    with HeaderStream(source) as stream:
        image = Image.open(stream, formats=["BMP", "WEBP"])  # type: ignore[arg-type]
    return _picture(str(image.format).lower(), image.width, image.height, source, decode)


def _picture(name: str, width: int, height: int, source: Source, decode: Callable[[bytes], Pixels]) -> Slide:
    if not 0 < width * height <= MAX_DECODED_PIXELS:
        raise SlideError(
            f"a {name.upper()} of {width} x {height} pixels cannot be read; save it as a tiled TIFF"
        )

    def pixels() -> Pixels:
        data = source.read(0, source.size)
        try:
            with quietly():
                return decode(data)
        except ValueError, RuntimeError, OSError, IndexError:
            raise SlideError(f"the {name.upper()} data is damaged or cut short") from None

    return Slide(name, [MemoryLevel(width, height, pixels)], None)
