"""DICOM whole slide images. pydicom parses the headers; frames are chunks like any others."""

import struct
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import filereader, uid

from wsidask.errors import SlideError, WsidaskError
from wsidask.slides.chunks import TRUNCATED, ChunkedLevel, Decoder, Layout
from wsidask.slides.codecs import NOT_RGB, decode_jpeg, decode_jpeg2000, jpeg_prefix
from wsidask.slides.level import LateLevel, Level, downsample_between
from wsidask.slides.pixels import Pixels, from_ycbcr, shrunk
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import HeaderStream, Source
from wsidask.slides.resolution import plausible
from wsidask.slides.slide import Slide

# Its warnings quote the values that they are about.
warnings.filterwarnings("ignore", module="pydicom")

_SERIES_UID, _PIXEL_DATA = 0x0020000E, 0x7FE00010
_MAX_FRAMES = 1 << 24
_ITEM = b"\xfe\xff\x00\xe0"
_JPEG2000 = {uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL}
_NATIVE = {uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian}


def series_uid(source: Source) -> str | None:
    with HeaderStream(source) as stream, quietly():
        try:
            return str(_header(stream, _SERIES_UID + 1).SeriesInstanceUID)
        except Exception:
            return None


def open_dicom(sources: Sequence[Source]) -> Slide:
    """The VOLUME instances of a series are its levels. LABEL, OVERVIEW and THUMBNAIL are left alone."""
    volumes = []
    for source in sources:
        with HeaderStream(source) as stream:
            header = _header(stream, _PIXEL_DATA)
            if stream.overrun:
                raise SlideError(TRUNCATED)
            if (
                header.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage
                and "VOLUME" in header.ImageType
            ):
                volumes.append((header, source, stream.tell()))
    if not volumes:
        raise SlideError("the DICOM series holds no whole slide image")
    volumes.sort(key=lambda volume: -volume[0].TotalPixelMatrixColumns)
    base = volumes[0][0]
    full = base.TotalPixelMatrixColumns, base.TotalPixelMatrixRows
    levels: list[Level] = []
    for header, source, pixel_data_at in volumes:
        size = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
        downsample = downsample_between(full, size, (header.Columns, header.Rows))
        if downsample and (not levels or downsample[0] > 1.05 * levels[-1].downsample[0]):
            levels.append(LateLevel(*size, partial(_level, header, source, pixel_data_at, _decoder(header))))
            levels[-1].downsample = downsample
    return Slide("dicom", levels, _mpp(base))


def _level(header: Any, source: Source, pixel_data_at: int, decode: Decoder) -> Level:
    try:
        with quietly():
            layout = _layout(header, source, pixel_data_at)
    except WsidaskError, MemoryError:
        raise
    except Exception:
        raise SlideError("the DICOM file's table of frames is damaged") from None
    return ChunkedLevel(header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows, source, layout, decode)


def _header(stream: HeaderStream, before_tag: int) -> Any:
    file: Any = stream
    return filereader.read_partial(file, stop_when=lambda tag, *_: tag >= before_tag)


def _mpp(header: Any) -> float | None:
    try:
        down, across = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
    except AttributeError, IndexError, TypeError, ValueError:
        return None
    return plausible(across, down, "mm")


def _decoder(header: Any) -> Decoder:
    if header.SamplesPerPixel != 3 or header.BitsAllocated != 8:
        raise SlideError(NOT_RGB.format(f"{header.SamplesPerPixel} samples of {header.BitsAllocated} bits"))
    if "ConcatenationUID" in header:
        raise SlideError("a DICOM level that is split over several files (a concatenation) is not supported")
    syntax, colours = header.file_meta.TransferSyntaxUID, header.PhotometricInterpretation
    rows, columns, is_planar = header.Rows, header.Columns, header.get("PlanarConfiguration") == 1
    is_ycbcr, max_pixels = colours.startswith("YBR_FULL"), 4 * rows * columns
    if syntax == uid.JPEGBaseline8Bit:
        prefix = jpeg_prefix(None, colours == "RGB")
        return lambda parts, _, shrink: decode_jpeg(prefix + _frame(parts[0])[2:], shrink, max_pixels)
    if syntax in _JPEG2000:
        is_ycbcr |= colours == "YBR_ICT"
        return lambda parts, _, shrink: decode_jpeg2000(_frame(parts[0]), shrink, max_pixels, is_ycbcr)
    if syntax not in {*_NATIVE, uid.JPEGLSLossless, uid.JPEGLSNearLossless} or colours == "YBR_FULL_422":
        raise SlideError("the DICOM transfer syntax is not supported; JPEG, JPEG 2000, JPEG-LS and none are")

    def decode(parts: list[memoryview], _: int, shrink: int) -> Pixels:
        if syntax not in _NATIVE:
            pixels = imagecodecs.jpegls_decode(_frame(parts[0]))
        elif is_planar:
            pixels = np.dstack(list(np.frombuffer(parts[0], np.uint8).reshape(3, rows, columns)))
        else:
            pixels = np.frombuffer(parts[0], np.uint8).reshape(rows, columns, 3)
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


def _layout(header: Any, source: Source, pixel_data_at: int) -> Layout:
    rows = -(-header.TotalPixelMatrixRows // header.Rows)
    columns = -(-header.TotalPixelMatrixColumns // header.Columns)
    if rows * columns > _MAX_FRAMES:
        raise SlideError(f"the DICOM level has over {_MAX_FRAMES:,} frames")
    bounds = _frame_bounds(header, source, pixel_data_at)
    frames = np.arange(rows * columns).reshape(rows, columns)  # Of the first focal plane and optical path.
    if (
        header.get("DimensionOrganizationType") != "TILED_FULL"
        and "PerFrameFunctionalGroupsSequence" in header
    ):
        frames[:] = -1
        for number, groups in reversed(list(enumerate(header.PerFrameFunctionalGroupsSequence))):
            place = groups.PlanePositionSlideSequence[0]
            row, down = divmod(place.RowPositionInTotalImagePixelMatrix - 1, header.Rows)
            column, across = divmod(place.ColumnPositionInTotalImagePixelMatrix - 1, header.Columns)
            if down or across or min(row, column) < 0:
                raise SlideError("DICOM frames that overlap or lie off a regular grid are not supported")
            frames[row, column] = number
    counts = np.where(frames < 0, 0, np.diff(bounds)[frames])
    return Layout(header.Columns, header.Rows, bounds[frames][..., None], counts[..., None])


def _frame_bounds(header: Any, source: Source, pixel_data_at: int) -> NDArray[np.int64]:
    """Where each frame starts in the file, and where the last one ends."""
    frames, syntax = int(header.get("NumberOfFrames", 1)), header.file_meta.TransferSyntaxUID
    value_at = pixel_data_at + (8 if syntax.is_implicit_VR else 12)
    if syntax in _NATIVE:
        return np.asarray(value_at + np.arange(frames + 1) * (3 * header.Rows * header.Columns))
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
