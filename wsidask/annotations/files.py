"""Reading a file of annotations, whichever tool wrote it."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from shapely.affinity import translate

from wsidask.annotations.json_formats import regions_in_json
from wsidask.annotations.shapes import TOO_DEEP, Drawn, Shape, union_of
from wsidask.annotations.xml_formats import regions_in_xml
from wsidask.errors import InputError
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.tables.files import read_bytes

MAX_FILE_MB = 128
_ENDING = re.compile(r"(\.(geojson|json|xml|annotations|gz|zip))+$", re.IGNORECASE)


@dataclass(frozen=True)
class Annotation:
    """A drawn region. `name` is unique in its file, and `label` is its class or group."""

    name: str
    label: str | None
    shape: Shape
    cropped: bool = False
    """Whether it counts from the corner of the scanned area, as QuPath does, and not of the glass."""

    def on(self, origin_px: tuple[int, int]) -> Shape:
        """The shape in level-0 pixels of a slide whose scanned area begins there."""
        return translate(self.shape, *origin_px) if self.cropped else self.shape


def read_annotations(location: Location, options: StorageOptions | None = None) -> list[Annotation]:
    """The regions in a file of QuPath, ASAP, ImageScope, HALO or the Digital Slide Archive, in its order."""
    content = read_bytes(location, options, MAX_FILE_MB)
    try:
        drawn = [region for region in _parse(content) if not region.shape.is_empty]
        if not drawn:
            raise InputError("it holds no region; points, lines and detected cells do not count")
    except InputError as error:
        raise InputError(f"cannot read the annotations in {public_url(location)}: {error}") from None
    annotations: dict[str, Annotation] = {}
    for number, (name, label, shape, cropped) in enumerate(drawn, 1):
        name = name or f"annotation {number}"
        while name in annotations:
            name = f"{name} ({number})"
        annotations[name] = Annotation(name, label or None, shape, cropped)
    return list(annotations.values())


def joined(annotations: list[Annotation]) -> Annotation:
    """The regions of one file as one."""
    return replace(annotations[0], shape=union_of([marked.shape for marked in annotations]))


def annotated_name(file_name: str) -> str | None:
    """The name of the slide that an annotation file belongs to, or None for a file of another kind."""
    return file_name[: ending.start()] if (ending := _ENDING.search(file_name)) else None


def _unpacked(content: bytes) -> bytes:
    """The document in a gzip or zip file, as QuPath exports them, or else the content itself."""
    if content.startswith(b"PK\x03\x04"):
        package = zipfile.ZipFile(io.BytesIO(content))
        names = [name for name in package.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(names) != 1:
            raise InputError(f"it is a zip of {len(names)} files, not of one slide's annotations; unpack it")
        document = package.open(names[0]).read(MAX_FILE_MB * 10**6 + 1)
    elif content.startswith(b"\x1f\x8b"):
        document = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_MB * 10**6 + 1)
    else:
        return content
    if len(document) > MAX_FILE_MB * 10**6:
        raise InputError(f"it unpacks to more than the limit of {MAX_FILE_MB} MB; leave out detected cells")
    return document


def _parse(content: bytes) -> Iterator[Drawn]:
    try:
        document = _unpacked(content)
        match document[:1000].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]:
            case b"{" | b"[":
                yield from regions_in_json(json.loads(document))
            case b"<":
                yield from regions_in_xml(document)
            case _:
                raise InputError(
                    "it is not GeoJSON, or the XML of ASAP, ImageScope or HALO; export it as one of those"
                )
    except InputError:
        raise
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except DefusedXmlException:
        raise InputError("it declares XML entities, which annotation files do not use") from None
    except (
        json.JSONDecodeError,
        UnicodeError,
        ParseError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
    ) as error:
        raise InputError(f"it is damaged or cut short ({error})") from None
    except AttributeError, LookupError, OverflowError, TypeError, ValueError:
        raise InputError("a shape or its coordinates are malformed; export the file again") from None
