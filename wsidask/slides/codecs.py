"""The two codecs that can decode straight to a smaller size."""

import re

import simplejpeg

from wsidask.slides.pixels import Pixels, shrunk, to_rgb

MAX_DECODED_PIXELS = 200_000_000
"""The most that one compressed stream may hold, since it is decoded in one piece."""

NOT_RGB = "not a brightfield RGB image: it has {}; fluorescence and greyscale images are not supported"

_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_HARMLESS = re.compile(r"Invalid SOS param|JFIF revision|: \d extraneous|extraneous .* 0x(?!d[0-79])")


def jpeg_prefix(tables: bytes | None, is_rgb: bool) -> bytes:
    """What to put in place of a tile's first marker to make a whole JPEG stream of it.

    libjpeg takes three components for YCbCr unless an Adobe marker says otherwise. A JFIF marker in the
    tile outranks that one, which is right for the files that tag YCbCr streams as RGB.
    """
    return b"\xff\xd8" + (_ADOBE_RGB if is_rgb else b"") + (tables or b"")[2:-2]


def decode_jpeg(stream: bytes, shrink: int, max_pixels: int) -> Pixels:
    """libjpeg only warns of corrupt data and fills in grey. Here that is an error."""
    height, width, *_ = simplejpeg.decode_jpeg_header(stream, strict=False)
    if height * width > max_pixels:
        raise ValueError("the stream is larger than its tile")
    scaled = min(shrink, 8) if max(height, width) >= 16 else 1
    size = {"min_height": -(-height // scaled), "min_width": -(-width // scaled)} if scaled > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(stream, **size)
    except ValueError as error:
        if not _HARMLESS.search(str(error)):
            raise
        pixels = simplejpeg.decode_jpeg(stream, strict=False, **size)
    return shrunk(pixels, shrink // scaled)


def decode_jpeg2000(stream: bytes, shrink: int, max_pixels: int, is_ycbcr: bool) -> Pixels:
    """`is_ycbcr` says that the components are YCbCr although the codestream does not."""
    import imagecodecs

    samples = imagecodecs.jpeg2k_decode(stream, numthreads=1)
    return shrunk(to_rgb(samples, 8 * samples.itemsize), shrink)
