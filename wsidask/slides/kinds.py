"""What a file is, going by its name and its neighbours: a slide, part of one, or something else."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import cache

from wsidask.slides.files import SlideFile, is_litter

OPENSLIDE_SUFFIXES = {
    ".mrxs": "MIRAX",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
    ".svslide": "Sakura",
    ".czi": "Zeiss CZI",
    ".bif": "Ventana BIF",
}
_UNREAD_FORMATS = {
    "Aperio AFI": ".afi",
    "BingLi IBL": ".ibl",
    "CSP": ".csp",
    "Deep Zoom": ".dzi .szi",
    "DMetrix": ".dmetrix",
    "Hamamatsu NDPIS": ".ndpis",
    "Imaris": ".ims",
    "Intemedic TRON": ".tron",
    "Iris": ".iris",
    "JPEG 2000 outside a TIFF": ".jp2 .j2k .jpx .jpf",
    "KFBIO": ".kfb .kfbf",
    "Leica LIF": ".lif .lof",
    "Motic": ".mds .mdsx",
    "Nikon ND2": ".nd2",
    "Olympus OIR": ".oir .oib .oif",
    "Olympus VSI": ".vsi .ets",
    "OME-Zarr": ".zarr",
    "Omnyx RTS": ".rts",
    "PerkinElmer IM3": ".im3",
    "Philips iSyntax": ".isyntax .i2syntax",
    "PreciPoint VMIC": ".vmic",
    "Sqray": ".sdpc .dyqx",
    "UNIC TMAP": ".tmap",
    "VMscope VSF": ".vsf",
    "Zeiss ZVI": ".zvi",
    "ZYP": ".zyp",
}
UNREAD_SUFFIXES = {suffix: name for name, suffixes in _UNREAD_FORMATS.items() for suffix in suffixes.split()}
"""Slides that no reader here opens. They are listed all the same, so that each fails by name."""
HAMAMATSU_INDEXES = {".vms", ".vmu"}
DICOMS = {".dcm", ".dicom"}
_PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_PLAIN_TIFFS = {".tif", ".tiff"}
TIFFS = {
    *_PLAIN_TIFFS,
    ".svs",
    ".ndpi",
    ".scn",
    ".btf",
    ".tf2",
    ".tf8",
    ".qptiff",
    ".ptif",
    ".ptiff",
    ".avs",
}
SLIDE_SUFFIXES = frozenset({*_PICTURES, *TIFFS, *DICOMS, *OPENSLIDE_SUFFIXES, *UNREAD_SUFFIXES})

LABEL, BY_PRODUCT, HIDDEN = "labels or thumbnails", "made from a slide by another tool", "hidden or system"
_PICTURE_BYTES = 32 << 20
_SIDECAR = re.compile(
    r"(?i)(?:^|[-_. ])(?:label|macro|thumb|thumbnail|overview|preview)(?:[-_ ]?(?:image|img))?$"
)
_OUTPUT = re.compile(
    r"(?i)(?<![a-z])(mask|stitch|thumb(nail)?|contour|heatmap|overlay|preview|visuali[sz]ation|segmentation)"
    r"(e?s)?(?![a-z])"
)
_OUTPUT_SUFFIXES = {*_PICTURES, *_PLAIN_TIFFS, ".dzi"}
_NAME_END = re.compile(r"[-_. (\[]|$")
_ARRAY_MARKS = ("/zarr.json", "/.zgroup", "/.zarray", ".n5/attributes.json")
_OME_ZARR_MARK = "/OME/METADATA.ome.xml"


def lacks_suffix(file: SlideFile) -> bool:
    """DICOM files are often named by a counter or by a UID, whose last number is no extension."""
    return not file.suffix[1:2].isalpha() and (file.size > 132 or not file.stamp)


def is_sidecar(file: SlideFile) -> bool:
    """Whether it is a picture of a slide's label, or of the whole glass."""
    return _is_picture(file) and bool(_SIDECAR.search(_stem(file)))


def sort_listing(
    listed: Sequence[SlideFile], root: str, suffixes: Set[str]
) -> Iterator[tuple[SlideFile, str]]:
    """Each file under the URL `root`, with why it is passed over, or with nothing if it may be a slide.

    The insides of a slide, such as a MIRAX data folder, and of a Zarr store are left out.
    """
    for_slides = suffixes == SLIDE_SUFFIXES
    closed = {folder for file in listed if (folder := _own_folder(file))}
    vms = tuple(file.url[:-4] for file in listed if file.url[-4:].lower() in HAMAMATSU_INDEXES)

    @cache
    def state_of(folder: str) -> str:
        above, _, name = folder.rpartition("/")
        if folder == root or not above:
            return "open"
        return "closed" if folder in closed else "litter" if is_litter(name) else state_of(above)

    candidates = []
    for file in listed:
        folder, _, name = file.url.rpartition("/")
        if (state := state_of(folder)) == "closed" or (
            vms and file.url.startswith(vms) and _is_vms_part(file)
        ):
            continue
        if state == "litter" or is_litter(name):
            yield file, HIDDEN
        elif file.suffix not in suffixes and not (for_slides and lacks_suffix(file)):
            yield file, file.suffix if file.suffix[1:2].isalpha() else "without extension"
        elif is_sidecar(file):
            yield file, LABEL
        else:
            candidates.append(file)
    features = [file for file in listed if file.url.endswith(".h5")]
    made = _by_products(candidates, features, root) if for_slides else set()
    yield from ((file, BY_PRODUCT if file.url in made else "") for file in candidates)
    if for_slides:
        yield from ((image, "") for image in _zarr_images(listed, closed))


def _own_folder(file: SlideFile) -> str | None:
    """The folder that holds this file's data, and no slides."""
    if file.url.endswith(_ARRAY_MARKS):
        return file.url.rpartition("/")[0]
    if file.suffix not in (".mrxs", ".dzi", ".vsi"):
        return None
    folder, stem = file.url.rpartition("/")[0], _stem(file)
    return f"{folder}/" + {".mrxs": stem, ".dzi": f"{stem}_files", ".vsi": f"_{stem}_"}[file.suffix]


def _zarr_images(listed: Sequence[SlideFile], closed: Set[str]) -> Iterator[SlideFile]:
    marks = {}
    for file in listed:
        if file.url.endswith(_OME_ZARR_MARK):
            marks[file.address.removesuffix(_OME_ZARR_MARK)] = file
        elif file.url.endswith(_ARRAY_MARKS) and file.url.rpartition("/")[0].endswith(".ome.zarr"):
            marks.setdefault(file.address.rpartition("/")[0], file)
    for folder, mark in marks.items():
        if (image := SlideFile.unreachable(folder)).suffix == ".zarr" and image.url in closed:
            yield image.standing_for([mark])


def _by_products(files: Sequence[SlideFile], features: Sequence[SlideFile], root: str) -> set[str]:
    """Images that are named after another file, as the masks, tiles and heat maps of other tools are.

    A picture that is named after a scanner's file is one. Any other must also say so, in its own name or in
    its folder's. A large TIFF is taken for a scan unless its own name says otherwise.
    """
    images = [file for file in files if file.suffix in _OUTPUT_SUFFIXES]
    if not images:
        return set()
    says_so = {
        file.url
        for file in images
        if _OUTPUT.search(file.url, len(root) if _is_picture(file) else file.url.rfind("/"))
    }
    others = [file for file in files if file.url not in says_so]
    scans = {_stem(f).lower() for f in others if not _is_picture(f) and f.suffix not in (".dzi", "")}
    originals = {_stem(file).lower() for file in [*others, *features]} if says_so else set()

    def is_named_after(file: SlideFile, stems: Set[str]) -> bool:
        *folders, name = file.url.removeprefix(root).lower().split("/")
        starts = [name[: end.start()] for end in _NAME_END.finditer(name)]
        return not stems.isdisjoint([*starts, *folders, *(folder.rpartition(".")[0] for folder in folders)])

    return {
        file.url
        for file in images
        if (file.url in says_so and is_named_after(file, originals))
        or (scans and file.suffix not in _PLAIN_TIFFS and is_named_after(file, scans))
    }


def _is_picture(file: SlideFile) -> bool:
    return file.suffix in _PICTURES or (file.suffix in _PLAIN_TIFFS and file.size < _PICTURE_BYTES)


def _is_vms_part(file: SlideFile) -> bool:
    return file.suffix in (".jpg", ".opt", ".ngr")


def _stem(file: SlideFile) -> str:
    name = file.url.rpartition("/")[2]
    return name[: len(name) - len(file.suffix)].removesuffix(".ome")
