"""DICOM whole slide images: which files of a series make each scene. pydicom parses the headers."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydicom import filereader, uid

from wsidask.errors import SlideError
from wsidask.slides.chunks import TRUNCATED
from wsidask.slides.dicom_frames import Frames, Instance
from wsidask.slides.files import in_parallel
from wsidask.slides.header_stream import HeaderStream
from wsidask.slides.quiet import quietly
from wsidask.slides.ranges import Source
from wsidask.slides.resolution import microns, number
from wsidask.slides.scenes import Image, Scene, joined, pick
from wsidask.slides.slide import Slide

# Its warnings quote the values that they are about.
warnings.filterwarnings("ignore", module="pydicom")

_SERIES_UID, _CONTAINER, _PIXEL_DATA = 0x0020000E, 0x00400512, 0x7FE00010


def series_uid(source: Source) -> str | None:
    """Empty for what is no microscope image, such as a report or an index. None if the header is damaged."""
    with HeaderStream(source) as stream, quietly():
        try:
            header = _header(stream, _SERIES_UID + 1)
            kind = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
            return str(header.SeriesInstanceUID) if "Microscop" in kind.name and "Image" in kind.name else ""
        except Exception:
            return None


def container_identifier(source: Source) -> str:
    """What the laboratory calls the glass, if the header says."""
    with HeaderStream(source) as stream, quietly():
        try:
            name = str(_header(stream, _CONTAINER + 1).ContainerIdentifier)
        except Exception:
            return ""
    return "" if name.lower() == "unknown" else name


def open_dicom(sources: Sequence[Source], scene: int) -> Slide:
    """One scene of a series, from its VOLUME instances. LABEL, OVERVIEW and THUMBNAIL are left alone."""
    volumes = map(_volume, sources) if sources[0].is_local else in_parallel(_volume, sources)
    instances = {one.header.get("SOPInstanceUID"): one for one in volumes if one}
    if not instances:
        raise SlideError("the DICOM series holds no whole slide image")
    files_of = defaultdict(list)
    for name, instance in instances.items():
        files_of[instance.header.get("ConcatenationUID", name)].append(instance)
    stored = sorted(map(Frames, files_of.values()), key=lambda frames: -frames.size[0])
    header_of = {_part(frames): frames.header for frames in stored}
    scenes = joined(list(header_of), lambda scene, part: _are_one_region(header_of[scene], header_of[part]))
    own = pick(scenes, scene)
    return Slide("dicom", own.levels(), own.mpp, scenes=len(scenes), objective=own.objective)


def _header(stream: HeaderStream, before_tag: int) -> Any:
    file: Any = stream
    return filereader.read_partial(file, stop_when=lambda tag, *_: tag >= before_tag)


def _volume(source: Source) -> Instance | None:
    with HeaderStream(source) as stream, quietly():
        header = _header(stream, _PIXEL_DATA)
        if stream.overrun:
            raise SlideError(TRUNCATED)
        is_slide = header.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage
        return Instance(header, source, stream.tell()) if is_slide and "VOLUME" in header.ImageType else None


def _part(frames: Frames) -> Scene:
    header = frames.header
    tile = header.Columns, header.Rows
    images = [Image(frames.size, tile, partial(frames.level, plane)) for plane in range(frames.focal_planes)]
    lens = next((path.get("ObjectiveLensPower") for path in header.get("OpticalPathSequence", ())), None)
    is_resampled = "RESAMPLED" in header.ImageType
    return Scene(images, _mpp(header), objective=None if is_resampled else number(lens))


def _spacing_mm(header: Any) -> tuple[float, float] | None:
    try:
        down, across = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
        return float(across), float(down)
    except AttributeError, IndexError, TypeError, ValueError:
        return None


def _mpp(header: Any) -> float | None:
    return microns(*spacing, "mm") if (spacing := _spacing_mm(header)) else None


def _origin_mm(header: Any) -> tuple[float, float]:
    origin: Any = next(iter(header.get("TotalPixelMatrixOriginSequence", ())), {})
    x, y = (float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY")
    return x, y


def _are_one_region(full: Any, other: Any) -> bool | None:
    """Three things tell: the pyramid's UID, the origin, and the width on the glass. Writers slip in each."""
    widths_mm = [one.TotalPixelMatrixColumns * (_spacing_mm(one) or [math.nan])[0] for one in (full, other)]
    same_width = math.isclose(*widths_mm, rel_tol=0.01 + 2 / other.TotalPixelMatrixColumns)
    same_origin = not math.dist(_origin_mm(full), _origin_mm(other)) > 0.02 * widths_mm[0]
    same_pyramid = full.get("PyramidUID") == other.get("PyramidUID")
    is_smaller = other.TotalPixelMatrixColumns < full.TotalPixelMatrixColumns
    if same_pyramid and same_origin and same_width and is_smaller:
        return True
    return None if same_pyramid or same_origin else False
