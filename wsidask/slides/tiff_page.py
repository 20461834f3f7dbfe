"""A TIFF page as a level: where its chunks lie and how to decode them."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

from wsidask.errors import SlideError
from wsidask.slides.chunks import ChunkedLevel, Decoder, Layout
from wsidask.slides.codecs import NOT_RGB, decode_jpeg, decode_jpeg2000, jpeg_decoder
from wsidask.slides.depth import Unpacker, probed_bits
from wsidask.slides.ranges import Source
from wsidask.slides.rgb import Pixels, from_ycbcr, shrunk, to_rgb

_GREY, _RGB, _YCBCR = 1, 2, 6
_MAX_SAMPLE_VALUE = 281
_UNCOMPRESSED, _JPEG, _APERIO_YCBCR = 1, 7, 33003
_JPEG2000 = {_APERIO_YCBCR, 33004, 33005, 34712}
_SELF_CONVERTING = {6, _JPEG, 34892, *_JPEG2000}
_RAW_STRIP_ROWS = 64
_NDPI_CHUNK_ROWS = 128
_MAX_STACK_PIXELS = 1 << 25


class Plane(NamedTuple):
    """One focal plane of a TIFF."""

    pages: Sequence[Any]
    """One page, or a grey page for each of red, green and blue."""
    depth: int = 0
    """Which of the page's planes, if it is a volume."""


def is_colour(pages: Sequence[Any]) -> bool:
    """Whether these pages have three colours between them, as far as their tags say."""
    page = pages[0]
    if page.photometric == _GREY:
        alike = all((p.shape, p.chunks, p.dtype) == (page.shape, page.chunks, page.dtype) for p in pages)
        return alike and len(pages) * page.samplesperpixel == 3
    return page.samplesperpixel >= 3 and page.photometric in (_RGB, _YCBCR)


def plane_level(plane: Plane, source: Source, bits: Callable[[], int], is_svs: bool) -> ChunkedLevel:
    """`bits` gives the depth in use, and is asked only if the samples have 16 bits."""
    page = plane.pages[0]
    _check(plane.pages)
    if page.jpegheader:
        layout, decode = _restart_intervals(page)
    else:
        layout, unpack = _samples(plane)
        depth = bits() if page.bitspersample == 16 else page.bitspersample
        decode = _scaling_decoder(page, source, layout, is_svs) or _converter(page, unpack, depth)
        if not page.is_tiled and layout.counts.all():
            layout, decode = _stacked_strips(layout, decode)
    return ChunkedLevel(page.imagewidth, page.imagelength, source, layout, decode)


def plane_bits(plane: Plane, source: Source) -> int:
    stated = int(np.max(plane.pages[0].tags.valueof(_MAX_SAMPLE_VALUE, 0))).bit_length()
    return probed_bits(source, *_samples(plane), stated if stated > 8 else None)


def _check(pages: Sequence[Any]) -> None:
    page = pages[0]
    if not is_colour(pages):
        raise SlideError(
            NOT_RGB.format(f"{page.bitspersample}-bit channels that are not red, green and blue")
        )
    if page.dtype is None or page.dtype.kind != "u" or page.dtype.itemsize > 2 or page.bitspersample < 8:
        raise SlideError(NOT_RGB.format("samples that are not whole numbers of 8 to 16 bits"))
    if page.tiledepth > 1:
        raise SlideError("TIFF tiles that span several focal planes are not supported")
    if page.compression != _JPEG and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise SlideError(f"TIFF compression {int(page.compression)} is not supported")
    if page.compression not in _SELF_CONVERTING and page.photometric == _YCBCR and page.is_subsampled:
        raise SlideError("subsampled YCbCr is supported only with JPEG or JPEG 2000 compression")


def _samples(plane: Plane) -> tuple[Layout, Unpacker]:
    """Where the plane's chunks lie and how to unpack them. Colours stored apart are a chunk's parts."""
    is_raw = all(p.compression == _UNCOMPRESSED and not p.is_tiled and p.is_final for p in plane.pages)
    colours = [(_raw_rows if is_raw else _segments)(page, plane.depth) for page in plane.pages]
    if len(colours) == 1:
        return colours[0]
    layouts = [layout for layout, _ in colours]
    offsets, counts = np.dstack([one.offsets for one in layouts]), np.dstack([one.counts for one in layouts])

    def unpack(parts: list[memoryview], index: int) -> NDArray[Any]:
        return np.dstack([one([part], index) for (_, one), part in zip(colours, parts, strict=True)])

    return Layout(layouts[0].chunk_width, layouts[0].chunk_height, offsets, counts), unpack


def _segments(page: Any, depth: int) -> tuple[Layout, Unpacker]:
    """A page's own tiles or strips."""
    width, height = page.imagewidth, page.imagelength
    chunk = (page.tilewidth, page.tilelength) if page.is_tiled else (width, min(page.rowsperstrip, height))
    colours = page.samplesperpixel if page.planarconfig == 2 else 1
    shape = colours, page.imagedepth, -(-height // chunk[1]), -(-width // chunk[0])
    offsets, counts = (
        np.array(values, np.int64)[: math.prod(shape)].reshape(shape)[:, depth].transpose(1, 2, 0).copy()
        for values in (page.dataoffsets, page.databytecounts)
    )
    counts[offsets == 0] = 0
    decode_segment, tables, per_plane = page.decode, page.jpegtables, shape[2] * shape[3]

    def unpack(parts: list[memoryview], index: int) -> NDArray[Any]:
        samples: list[NDArray[Any]] = [
            decode_segment(bytes(part), index + (colour * shape[1] + depth) * per_plane, jpegtables=tables)[
                0
            ][0]
            for colour, part in enumerate(parts)
        ]
        return samples[0] if len(samples) == 1 else np.concatenate(samples, axis=2)

    return Layout(*chunk, offsets, counts), unpack


def _scaling_decoder(page: Any, source: Source, layout: Layout, is_svs: bool) -> Decoder | None:
    if page.planarconfig != 1 or page.samplesperpixel != 3 or page.bitspersample != 8:
        return None
    max_pixels = 4 * (page.tilewidth * page.tilelength or page.imagewidth * page.imagelength)
    if page.compression == _JPEG:
        decode = jpeg_decoder(
            page.jpegtables, page.photometric == _RGB, max_pixels, lambda: layout.largest(source)
        )
        return lambda parts, _, shrink: decode(parts[0], shrink)
    if page.compression in _JPEG2000:
        # Bio-Formats writes RGB under the number that means YCbCr in Aperio's files.
        is_ycbcr = (is_svs and page.compression == _APERIO_YCBCR) or page.photometric == _YCBCR
        return lambda parts, _, shrink: decode_jpeg2000(bytes(parts[0]), shrink, max_pixels, is_ycbcr)
    return None


def _converter(page: Any, unpack: Unpacker, bits: int) -> Decoder:
    alpha = {1: "premultiplied", 2: "straight"}.get(page.extrasamples[0]) if page.extrasamples else None
    is_ycbcr = page.photometric == _YCBCR and (
        page.compression not in _SELF_CONVERTING or page.planarconfig == 2
    )

    def decode(parts: list[memoryview], index: int, shrink: int) -> Pixels:
        pixels = to_rgb(unpack(parts, index), bits, alpha)
        return shrunk(from_ycbcr(pixels) if is_ycbcr else pixels, shrink)

    return decode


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


def _raw_rows(page: Any, depth: int) -> tuple[Layout, Unpacker]:
    """Uncompressed rows can be cut anywhere, even if the file calls them one strip."""
    width, height = page.imagewidth, page.imagelength
    planes = page.samplesperpixel if page.planarconfig == 2 else 1
    samples = page.samplesperpixel // planes
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    row_bytes = width * samples * dtype.itemsize
    tops = np.arange(0, height, _RAW_STRIP_ROWS)[:, None, None]
    offsets = (
        page.dataoffsets[0] + (tops + (np.arange(planes) * page.imagedepth + depth) * height) * row_bytes
    )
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
