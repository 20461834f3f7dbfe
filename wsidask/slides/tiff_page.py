"""A TIFF page as a level: where its chunks lie and how to decode them."""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from wsidask.errors import SlideError
from wsidask.slides.chunks import ChunkedLevel, Decoder, Layout
from wsidask.slides.codecs import NOT_RGB, decode_jpeg, decode_jpeg2000, jpeg_prefix
from wsidask.slides.pixels import Pixels, from_ycbcr, shrunk, to_rgb, used_bits
from wsidask.slides.ranges import Source

_RGB, _YCBCR = 2, 6
_UNCOMPRESSED, _JPEG, _APERIO_YCBCR = 1, 7, 33003
_JPEG2000 = {_APERIO_YCBCR, 33004, 33005, 34712}
_SELF_CONVERTING = {6, _JPEG, 34892, *_JPEG2000}
_RAW_STRIP_ROWS = 64
_NDPI_CHUNK_ROWS = 128
_MAX_STACK_PIXELS = 1 << 25
_PROBED_CHUNKS = 8

type _Unpacker = Callable[[list[memoryview], int], NDArray[Any]]
"""From a chunk's parts and its row-major index to its samples, as they are stored."""


def page_level(page: Any, source: Source, is_aperio: bool = False) -> ChunkedLevel:
    _check(page)
    width, height = page.imagewidth, page.imagelength
    if page.jpegheader:
        layout, decode = _restart_intervals(page)
    elif page.compression == _UNCOMPRESSED and not page.is_tiled and page.is_final:
        layout, unpack = _raw_rows(page)
        decode = _converter(page, source, layout, unpack)
    else:
        layout = _layout(page)
        decode = _scaling_decoder(page, is_aperio) or _converter(page, source, layout, _unpacker(page))
        if not page.is_tiled and layout.counts.all():
            layout, decode = _stacked_strips(layout, decode)
    return ChunkedLevel(width, height, source, layout, decode)


def _check(page: Any) -> None:
    if page.samplesperpixel < 3 or page.photometric not in (_RGB, _YCBCR):
        raise SlideError(
            NOT_RGB.format(f"{page.bitspersample}-bit channels that are not red, green and blue")
        )
    if page.dtype is None or page.dtype.kind != "u" or page.dtype.itemsize > 2 or page.imagedepth > 1:
        raise SlideError(NOT_RGB.format("samples that are not 8-bit or 16-bit whole numbers in one plane"))
    if page.compression != _JPEG and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(f"TIFF compression {int(page.compression)} is not supported")
    if page.compression not in _SELF_CONVERTING and page.photometric == _YCBCR and page.is_subsampled:
        raise SlideError("subsampled YCbCr is supported only with JPEG or JPEG 2000 compression")


def _layout(page: Any) -> Layout:
    width, height = page.imagewidth, page.imagelength
    chunk = (page.tilewidth, page.tilelength) if page.is_tiled else (width, min(page.rowsperstrip, height))
    shape = (
        page.samplesperpixel if page.planarconfig == 2 else 1,
        -(-height // chunk[1]),
        -(-width // chunk[0]),
    )
    offsets, counts = (
        np.array(values, np.int64)[: math.prod(shape)].reshape(shape).transpose(1, 2, 0).copy()
        for values in (page.dataoffsets, page.databytecounts)
    )
    counts[offsets == 0] = 0
    return Layout(*chunk, offsets, counts)


def _scaling_decoder(page: Any, is_aperio: bool) -> Decoder | None:
    if page.planarconfig != 1 or page.samplesperpixel != 3 or page.bitspersample != 8:
        return None
    max_pixels = 4 * (page.tilewidth * page.tilelength or page.imagewidth * page.imagelength)
    if page.compression == _JPEG:
        prefix = jpeg_prefix(page.jpegtables, page.photometric == _RGB)
        return lambda parts, _, shrink: decode_jpeg(prefix + parts[0][2:], shrink, max_pixels)
    if page.compression in _JPEG2000:
        # Bio-Formats writes RGB under the number that means YCbCr in Aperio's files.
        is_ycbcr = (is_aperio and page.compression == _APERIO_YCBCR) or page.photometric == _YCBCR
        return lambda parts, _, shrink: decode_jpeg2000(bytes(parts[0]), shrink, max_pixels, is_ycbcr)
    return None


def _unpacker(page: Any) -> _Unpacker:
    decode_segment, tables = page.decode, page.jpegtables
    per_plane = len(page.dataoffsets) // (page.samplesperpixel if page.planarconfig == 2 else 1)

    def unpack(parts: list[memoryview], index: int) -> NDArray[Any]:
        planes: list[NDArray[Any]] = [
            decode_segment(bytes(part), index + plane * per_plane, jpegtables=tables)[0][0]
            for plane, part in enumerate(parts)
        ]
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    return unpack


def _converter(page: Any, source: Source, layout: Layout, unpack: _Unpacker) -> Decoder:
    bits = _probed_bits(source, layout, unpack) if page.bitspersample == 16 else page.bitspersample
    alpha = {1: "premultiplied", 2: "straight"}.get(page.extrasamples[0]) if page.extrasamples else None
    is_ycbcr = page.photometric == _YCBCR and (
        page.compression not in _SELF_CONVERTING or page.planarconfig == 2
    )

    def decode(parts: list[memoryview], index: int, shrink: int) -> Pixels:
        pixels = to_rgb(unpack(parts, index), bits, alpha)
        return shrunk(from_ycbcr(pixels) if is_ycbcr else pixels, shrink)

    return decode


def _probed_bits(source: Source, layout: Layout, unpack: _Unpacker) -> int:
    """The depth in use, from the largest chunks, which hold tissue. Tags seldom state it."""
    layout.check(source)
    offsets, counts = (places.reshape(-1, places.shape[2]) for places in (layout.offsets, layout.counts))
    scattered, brightest = np.random.default_rng(0).permutation(np.flatnonzero(counts.all(axis=1))), 0
    for index in scattered[np.argsort(-counts[scattered].sum(axis=1), kind="stable")[:_PROBED_CHUNKS]]:
        places = zip(offsets[index].tolist(), counts[index].tolist(), strict=True)
        parts = [memoryview(source.read(offset, offset + count)) for offset, count in places]
        with suppress(ValueError, RuntimeError):  # Damage is counted when the chunk is read.
            brightest = max(brightest, int(unpack(parts, int(index))[..., :3].max()))
        if brightest >> 14:
            break
    return used_bits(brightest)


def _stacked(places: NDArray[np.int64], stack: int) -> NDArray[np.int64]:
    """Offsets or counts with each `stack` rows of chunks as the parts of one row."""
    _, columns, parts = places.shape
    padded = np.pad(places, ((0, -len(places) % stack), (0, 0), (0, 0)))
    return padded.reshape(-1, stack, columns, parts).transpose(0, 2, 1, 3).reshape(-1, columns, stack * parts)


def _stacked_strips(layout: Layout, decode_strip: Decoder) -> tuple[Layout, Decoder]:
    """Strips of a few rows cannot shrink one by one, and a wide image would then fill the cache."""
    stack, planes = 16 // math.gcd(layout.chunk_height, 16), layout.counts.shape[2]
    if stack < 4 or layout.chunk_width * layout.chunk_height * stack > _MAX_STACK_PIXELS:
        return layout, decode_strip

    def decode(parts: list[memoryview], index: int, shrink: int) -> Pixels:
        strips = [
            decode_strip(parts[row * planes : (row + 1) * planes], index * stack + row, 1)
            for row in range(stack)
            if len(parts[row * planes])
        ]
        return shrunk(np.concatenate(strips), shrink)

    places = _stacked(layout.offsets, stack), _stacked(layout.counts, stack)
    return Layout(layout.chunk_width, layout.chunk_height * stack, *places), decode


def _raw_rows(page: Any) -> tuple[Layout, _Unpacker]:
    """Uncompressed rows can be cut anywhere, even if the file calls them one strip."""
    width, height = page.imagewidth, page.imagelength
    planes = page.samplesperpixel if page.planarconfig == 2 else 1
    samples = page.samplesperpixel // planes
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    row_bytes = width * samples * dtype.itemsize
    tops = np.arange(0, height, _RAW_STRIP_ROWS)[:, None, None]
    offsets = page.dataoffsets[0] + (tops + np.arange(planes) * height) * row_bytes
    counts = np.minimum(height - tops, _RAW_STRIP_ROWS).repeat(planes, axis=2) * row_bytes

    def unpack(parts: list[memoryview], _: int) -> NDArray[Any]:
        return np.concatenate(
            [np.frombuffer(part, dtype).reshape(-1, width, samples) for part in parts], axis=2
        )

    return Layout(width, _RAW_STRIP_ROWS, offsets, counts), unpack


def _restart_intervals(page: Any) -> tuple[Layout, Decoder]:
    """An NDPI level is one JPEG whose restart intervals decode apart. A chunk is a stack of them."""
    header, width, height = page.jpegheader, page.tilewidth, page.tilelength
    rows, columns, stack = (
        -(-page.imagelength // height),
        -(-page.imagewidth // width),
        _NDPI_CHUNK_ROWS // height,
    )
    offsets, counts = (
        _stacked(np.array(values, np.int64).reshape(rows, columns, 1), stack)
        for values in (page.dataoffsets, page.databytecounts)
    )
    size_at = header.index(b"\xff\xc0\x00\x11\x08" + struct.pack(">HH", height, width)) + 5
    restarts = [bytes([0xFF, 0xD0 + number % 8]) for number in range(stack)]

    def decode(parts: list[memoryview], _: int, shrink: int) -> Pixels:
        intervals = [part[:-2] for part in parts if len(part)]
        stream = [header[:size_at], struct.pack(">H", height * len(intervals)), header[size_at + 2 :]]
        for interval, restart in zip(intervals, restarts, strict=False):
            stream += interval, restart
        return decode_jpeg(b"".join([*stream[:-1], b"\xff\xd9"]), shrink, width * height * stack)

    return Layout(width, height * stack, offsets, counts), decode
