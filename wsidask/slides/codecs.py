"""The two codecs that can decode straight to a smaller size."""

import io
import math
import re
import struct
from collections.abc import Buffer, Callable
from functools import cache
from typing import BinaryIO

import cv2
import imagecodecs
import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from wsidask.slides.rgb import Pixels, from_ycbcr, shrunk, to_rgb

MAX_DECODED_PIXELS = 200_000_000
"""The most that one compressed stream may hold, since it is decoded in one piece."""

NOT_RGB = "not a brightfield RGB image: it has {}; fluorescence and greyscale images are not supported"

_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JFIF, _NOT_JFIF = b"JFIF\0", b"\0\0\0\0\0"
_HARMLESS = re.compile(r"Invalid SOS param|JFIF revision|: \d extraneous|extraneous .* 0x(?!d[0-79])")


def jpeg_decoder(
    tables: bytes | None, says_rgb: bool, max_pixels: int, example: Callable[[], Buffer]
) -> Callable[[Buffer, int], Pixels]:
    """From a tile's bytes and a shrink to its pixels, where the container gives the tables and the colours.

    libjpeg takes three components for YCbCr unless an Adobe marker says otherwise, and a JFIF marker outranks
    that one. Where JFIF contradicts the container, either may be wrong, so the `example` tile decides.
    """
    prefix = b"\xff\xd8" + (_ADOBE_RGB if says_rgb else b"") + (tables or b"")[2:-2]

    @cache
    def is_rgb() -> bool:
        stream = (prefix + memoryview(example())[2:]).replace(_JFIF, _NOT_JFIF, 1)
        try:
            means, spreads = cv2.meanStdDev(decode_jpeg(stream, 1, max_pixels))
        except ValueError, struct.error:
            return False
        # Chroma stays near 128 and varies far less than brightness.
        return bool(abs(means[1:] - 128.0).max() > 64 or spreads[1:].max() > 0.55 * spreads[0, 0] + 1)

    def decode(tile: Buffer, shrink: int) -> Pixels:
        stream = prefix + memoryview(tile)[2:]
        if says_rgb and _JFIF in stream[: len(prefix) + 64] and is_rgb():
            stream = stream.replace(_JFIF, _NOT_JFIF, 1)
        return decode_jpeg(stream, shrink, max_pixels)

    return decode


def jpeg_shape(file: BinaryIO | io.RawIOBase) -> tuple[int, int, int]:
    """The height, the width and the number of components, from as little of the stream as can be."""
    file.seek(2)
    while True:
        _, marker, length = struct.unpack(">BBH", file.read(4))
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
            return struct.unpack(">xHHB", file.read(6))
        file.seek(-3 if marker == 0xFF else max(0, length - 2), io.SEEK_CUR)


def decode_jpeg(stream: bytes, shrink: int, max_pixels: int) -> Pixels:
    """libjpeg only warns of corrupt data and fills in grey. Here that is an error."""
    height, width, _ = jpeg_shape(io.BytesIO(stream))
    if height * width > max_pixels:
        raise ValueError("the stream is larger than its tile")
    scaled = min(shrink, 8) if max(height, width) >= 16 else 1
    size = {"min_height": -(-height // scaled), "min_width": -(-width // scaled)} if scaled > 1 else {}
    try:
        pixels = simplejpeg.decode_jpeg(stream, **size)
    except ValueError as error:
        if "subsampling level" in str(error):  # Valid, but not one of the few that TurboJPEG names.
            return shrunk(imagecodecs.jpeg8_decode(stream, outcolorspace="rgb"), shrink)
        if not _HARMLESS.search(str(error)):
            raise
        pixels = simplejpeg.decode_jpeg(stream, strict=False, **size)
    return shrunk(pixels, shrink // scaled)


def decode_jpeg2000(stream: bytes, shrink: int, max_pixels: int, is_ycbcr: bool) -> Pixels:
    """`is_ycbcr` says that the container calls the components YCbCr, which a codestream cannot record."""
    size_at = stream.index(b"\xff\x4f\xff\x51")
    width, height = struct.unpack_from(">II", stream, size_at + 8)
    if height * width > max_pixels:
        raise ValueError("the stream is larger than its tile")
    style_at = stream.index(b"\xff\x52", size_at + 51)
    is_transformed, wavelet_levels, _, _, _, is_reversible = stream[style_at + 8 : style_at + 14]
    # The reversible wavelet aliases much more than a mean does, so a mean makes the last halving.
    scaled = math.gcd(max(1, shrink >> is_reversible), 1 << wavelet_levels, width, height)
    if scaled > 1:
        from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

        image = Jpeg2KImageFile(io.BytesIO(stream))
        image.reduce = scaled.bit_length() - 1
        image.load()
        pixels = np.asarray(image)
    else:
        pixels = imagecodecs.jpeg2k_decode(stream, numthreads=1)
    # Both decoders convert the colours by themselves if chroma is subsampled, or if a JP2 box names them.
    is_converted = is_transformed or size_at > 0 or stream[size_at + 46 : size_at + 48] != b"\1\1"
    pixels = to_rgb(pixels, 8 * pixels.itemsize)
    return shrunk(from_ycbcr(pixels) if is_ycbcr and not is_converted else pixels, shrink // scaled)
