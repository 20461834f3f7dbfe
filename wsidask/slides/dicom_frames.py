"""A DICOM image as levels: where its frames lie and how to decode them."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from wsidask.errors import SlideError, WsidaskError
from wsidask.slides.chunks import TRUNCATED, ChunkedLevel, Decoder, Layout
from wsidask.slides.codecs import NOT_RGB, decode_jpeg2000, jpeg_decoder
from wsidask.slides.depth import probed_bits
from wsidask.slides.header_stream import HeaderStream
from wsidask.slides.level import LazyLevel, Level
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import JoinedSource, Source
from wsidask.slides.rgb import Pixels, from_ycbcr, shrunk, to_rgb

_MAX_FRAMES = 1 << 24
_ITEM = b"\xfe\xff\x00\xe0"
_JPEG2000 = {uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL}
_JPEG_LS = {uid.JPEGLSLossless, uid.JPEGLSNearLossless}
_NATIVE = {uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian}


class Instance(NamedTuple):
    """One DICOM file."""

    header: Any
    source: Source
    pixel_data_at: int

    @property
    def frames(self) -> int:
        return int(self.header.get("NumberOfFrames", 1))


class Frames:
    """The frames of one image. They fill one file, or several files that make a concatenation."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = sorted(instances, key=lambda one: one.header.get("InConcatenationNumber", 0))
        self.header = header = self._instances[0].header
        self.size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        self._grid = -(-self.size[1] // header.Rows), -(-self.size[0] // header.Columns)
        self._is_sparse = (
            header.get("DimensionOrganizationType") != "TILED_FULL"
            and "PerFrameFunctionalGroupsSequence" in header
        )
        self._source = JoinedSource([one.source for one in self._instances])

    @property
    def focal_planes(self) -> int:
        stated = self.header.get("TotalPixelMatrixFocalPlanes")
        count = len(self._numbers) if self._is_sparse and not stated else int(stated or 1)
        return min(count, sum(one.frames for one in self._instances))

    def level(self, plane: int) -> Level:
        """One focal plane. Its table of frames is not read until it is used."""
        self._check()
        return LazyLevel(*self.size, partial(self._chunked, plane))

    def _check(self) -> None:
        header, syntax = self.header, self.header.file_meta.TransferSyntaxUID
        if header.SamplesPerPixel != 3 or header.BitsAllocated not in (8, 16):
            raise SlideError(
                NOT_RGB.format(f"{header.SamplesPerPixel} samples of {header.BitsAllocated} bits")
            )
        is_subsampled = header.PhotometricInterpretation == "YBR_FULL_422"
        if syntax not in {uid.JPEGBaseline8Bit, *_JPEG2000, *(() if is_subsampled else _NATIVE | _JPEG_LS)}:
            raise SlideError(
                "the DICOM transfer syntax is not supported; JPEG, JPEG 2000, JPEG-LS and none are"
            )
        if "ConcatenationUID" in header:
            numbers = [one.header.get("InConcatenationNumber") for one in self._instances]
            total = header.get("InConcatenationTotalNumber") or len(numbers)
            is_short = (
                sum(one.frames for one in self._instances) < np.prod(self._grid) and not self._is_sparse
            )
            if is_short or numbers != list(range(1, total + 1)):
                raise SlideError("a file of the DICOM series is missing: a level is split over several files")

    def _chunked(self, plane: int) -> Level:
        with _parsing():
            frames = self._numbers[min(plane, len(self._numbers) - 1)]
            starts, counts = self._places
            offsets, counts = starts[frames], np.where(frames < 0, 0, counts[frames])
        layout = Layout(self.header.Columns, self.header.Rows, offsets[..., None], counts[..., None])
        return ChunkedLevel(*self.size, self._source, layout, _decoder(self.header, self._source, layout))

    @cached_property
    def _places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Where each frame starts in the joined files, and its length."""
        bounds = [_frame_bounds(*one) for one in self._instances]
        if any(own[-1] > one.source.size for own, one in zip(bounds, self._instances, strict=True)):
            raise SlideError(TRUNCATED)
        starts = [own[:-1] + start for own, start in zip(bounds, self._source.starts, strict=False)]
        return np.concatenate(starts), np.concatenate([np.diff(own) for own in bounds])

    @cached_property
    def _numbers(self) -> NDArray[np.int64]:
        """The frame at each focal plane, row and column, or -1 for none."""
        header, (rows, columns) = self.header, self._grid
        planes = 1 if self._is_sparse else self.focal_planes
        if planes * rows * columns > _MAX_FRAMES:
            raise SlideError(f"the DICOM level has over {_MAX_FRAMES:,} frames")
        if not self._is_sparse:
            return np.arange(planes * rows * columns).reshape(planes, rows, columns)
        stacks = defaultdict(list)
        listed = (groups for one in self._instances for groups in one.header.PerFrameFunctionalGroupsSequence)
        for number, groups in enumerate(listed):
            place = groups.PlanePositionSlideSequence[0]
            row, down = divmod(place.RowPositionInTotalImagePixelMatrix - 1, header.Rows)
            column, across = divmod(place.ColumnPositionInTotalImagePixelMatrix - 1, header.Columns)
            if down or across or min(row, column) < 0:
                raise SlideError("DICOM frames that overlap or lie off a regular grid are not supported")
            stacks[row, column].append((float(place.get("ZOffsetInSlideCoordinateSystem") or 0), number))
        numbers = np.full((max(map(len, stacks.values())), rows, columns), -1)
        for (row, column), stack in stacks.items():
            ordered = [number for _, number in sorted(stack)]
            numbers[:, row, column] = ordered + ordered[-1:] * (len(numbers) - len(ordered))
        return numbers


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with quietly():
            yield
    except WsidaskError, MemoryError:
        raise
    except Exception:
        raise SlideError("the DICOM file's table of frames is damaged") from None


def _decoder(header: Any, source: Source, layout: Layout) -> Decoder:
    syntax, colours = header.file_meta.TransferSyntaxUID, header.PhotometricInterpretation
    rows, columns, is_planar = header.Rows, header.Columns, header.get("PlanarConfiguration") == 1
    is_ycbcr, max_pixels = colours.startswith("YBR_FULL"), 4 * rows * columns
    if syntax == uid.JPEGBaseline8Bit:
        jpeg = jpeg_decoder(None, colours == "RGB", max_pixels, lambda: _frame(layout.largest(source)))
        return lambda parts, _, shrink: jpeg(_frame(parts[0]), shrink)
    if syntax in _JPEG2000 and header.BitsAllocated == 8:
        is_ycbcr |= colours == "YBR_ICT"
        return lambda parts, _, shrink: decode_jpeg2000(_frame(parts[0]), shrink, max_pixels, is_ycbcr)

    def unpack(parts: list[memoryview], _: int) -> NDArray[Any]:
        if syntax not in _NATIVE:
            codec: Callable[[bytes], NDArray[Any]]
            codec = imagecodecs.jpegls_decode if syntax in _JPEG_LS else imagecodecs.jpeg2k_decode
            return codec(_frame(parts[0]))
        samples = np.frombuffer(parts[0], f"<u{header.BitsAllocated // 8}")
        return (
            np.dstack(list(samples.reshape(3, rows, columns)))
            if is_planar
            else samples.reshape(rows, columns, 3)
        )

    bits = 8 if header.BitsAllocated == 8 else probed_bits(source, layout, unpack, header.get("BitsStored"))

    def decode(parts: list[memoryview], index: int, shrink: int) -> Pixels:
        pixels = to_rgb(unpack(parts, index), bits)
        return shrunk(from_ycbcr(pixels) if is_ycbcr else pixels, shrink)

    return decode


def _frame(items: memoryview) -> bytes:
    """Join the fragments of one encapsulated frame."""
    fragments = []
    while items[:4] == _ITEM:
        end = 8 + struct.unpack_from("<I", items, 4)[0]
        fragments.append(items[8:end])
        items = items[end:]
    return b"".join(fragments)


def _frame_bounds(header: Any, source: Source, pixel_data_at: int) -> NDArray[np.int64]:
    """Where each frame starts in the file, and where the last one ends."""
    frames, syntax = int(header.get("NumberOfFrames", 1)), header.file_meta.TransferSyntaxUID
    value_at = pixel_data_at + (8 if syntax.is_implicit_VR else 12)
    if syntax in _NATIVE:
        return np.asarray(
            value_at + np.arange(frames + 1) * (3 * header.BitsAllocated // 8 * header.Rows * header.Columns)
        )
    with HeaderStream(source) as stream:
        stream.seek(value_at + 4)
        basic_table = stream.read(struct.unpack("<I", stream.read(4))[0])
        extended_table = header.get("ExtendedOffsetTable")
        table = np.frombuffer(extended_table, "<u8") if extended_table else np.frombuffer(basic_table, "<u4")
        starts = (stream.tell() + table.astype(np.int64)).tolist()
        # With no table every item is visited; with one, only those of the last frame.
        items = [starts[-1] if starts else stream.tell()]
        stream.seek(items[0])
        begins_stream = []
        while (item := stream.read(10))[:4] == _ITEM:
            begins_stream.append(item[8:] in (b"\xff\xd8", b"\xff\x4f"))
            items.append(stream.seek(items[-1] + 8 + struct.unpack_from("<I", item, 4)[0]))
    if len(item) < 8:
        raise SlideError(TRUNCATED)
    if not starts:
        starts = [
            at for at, begins in zip(items, begins_stream, strict=False) if begins or len(items) == frames + 1
        ]
    return np.array([*starts, items[-1]], np.int64)
