"""Hits as picture files with a table, for training elsewhere."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from wsidask.archive.files import open_pixels
from wsidask.archive.rows import Row, Rows, beside, renamed
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError, SlideError, StorageError
from wsidask.plain_text import write_csv
from wsidask.progress import log, some
from wsidask.recipe import check_mpp
from wsidask.storage import Location, StorageOptions, absolute, locate, public_url, retrying

if TYPE_CHECKING:
    from wsidask.archive.hits import Hit, Hits

TABLE = "patches.csv"
MAX_SIDE_PX = 8192
_PIXELS_AT_ONCE = 2**27
_COLUMNS = ("file", "slide_id", "x", "y", "width", "height", "mpp", "patient", "score", "distance", "problem")


class _Patch(NamedTuple):
    """A hit's box in level-0 pixels, and the size of its picture."""

    file: str
    box: tuple[int, int, int, int]
    size: tuple[int, int]


def export_patches(answers: Sequence[Hits], folder: Location, mpp: float | None) -> Rows[Row]:
    """Write a PNG for each hit, and then the table. A slide that cannot be read costs only its own."""
    check_mpp(mpp)
    if not (hits := [hit for answer in answers for hit in answer]):
        raise InputError("there is no hit to export")
    source = answers[0].source
    refuse_earlier_export(folder, source.slide_options)
    patches = [
        _patch(number, hit, source.recipe.tile_px, mpp or hit.tile_mpp) for number, hit in enumerate(hits, 1)
    ]
    by_slide = defaultdict(list)
    for hit, patch in zip(hits, patches, strict=True):
        by_slide[hit.slide_id].append(patch)
    entries, problems = {hit.slide_id: source.require(hit.entry) for hit in hits}, {}
    for slides in _rounds(by_slide):
        works = (partial(_read, entries[name], source.slide_options, by_slide[name]) for name in slides)
        for name, pictures in zip(slides, source.run(works), strict=True):
            if isinstance(pictures, str):
                problems[name] = pictures
                continue
            for patch, picture in zip(by_slide[name], pictures, strict=True):
                _write(folder, patch.file, picture, source.slide_options)
    reasons = some([f"{name} ({problem})" for name, problem in problems.items()])
    if problems and len(problems) == len(by_slide):
        raise InputError(f"no hit can be exported: {reasons}")
    if problems:
        log.warning("these slides gave no patches, and their rows of %s have no file: %s", TABLE, reasons)

    keys = {entry.patient_column for entry in entries.values()} & {"patient"}
    names = beside(_COLUMNS, [column for column in source.columns if column not in keys])
    rows = (
        Row(_own_values(hit, patch, mpp, problems.get(hit.slide_id)) | renamed(hit.entry.metadata, names))
        for hit, patch in zip(hits, patches, strict=True)
    )
    table, text = Rows(rows, [*_COLUMNS, *names.values()]), io.StringIO()
    write_csv(text, table, table.columns)
    _write(folder, TABLE, text.getvalue().encode(), source.slide_options)
    return table


def refuse_earlier_export(folder: Location, options: StorageOptions | None) -> None:
    """Patches of two exports in one folder would be taken for one set."""
    fs, path = locate(folder, options)
    if retrying(lambda: fs.isfile(path), folder):
        raise InputError(f"{public_url(folder)} is a file; name a folder for the patches")
    if any(retrying(partial(fs.exists, f"{path}/{name}"), folder) for name in (TABLE, _file_name(1))):
        raise InputError(f"{public_url(folder)} holds an earlier export; delete it, or name another folder")


def _file_name(number: int) -> str:
    return f"patch-{number:05}.png"


def _patch(number: int, hit: Hit, tile_px: int, mpp: float) -> _Patch:
    """Sized by its tiles, so that hits of one shape give pictures of one size on every scanner."""
    side_px = tile_px * hit.tile_mpp / mpp
    size = max(round(hit.window.columns * side_px), 1), max(round(hit.window.rows * side_px), 1)
    if max(size) > MAX_SIDE_PX:
        raise InputError(
            f"at {mpp:g} µm/px a patch of {hit.slide_id} has {size[0]:,} x {size[1]:,} px, but a side may "
            f"have at most {MAX_SIDE_PX:,}; choose a coarser resolution, or smaller regions"
        )
    return _Patch(_file_name(number), (hit.x, hit.y, hit.width, hit.height), size)


def _own_values(hit: Hit, patch: _Patch, mpp: float | None, problem: str | None) -> dict[str, Any]:
    score = hit.figures.get("score", hit.figures.get("strength"))
    place = hit.slide_id, *patch.box, mpp or hit.tile_mpp
    values = None if problem else patch.file, *place, hit.entry.patient, score, hit.distance, problem
    return dict(zip(_COLUMNS, values, strict=True))


def _rounds(by_slide: Mapping[str, Sequence[_Patch]]) -> Iterator[list[str]]:
    """The slides in runs whose pictures fit in memory together."""
    slides, pixels = list[str](), 0
    for name, patches in by_slide.items():
        slides.append(name)
        pixels += sum(patch.size[0] * patch.size[1] for patch in patches)
        if pixels > _PIXELS_AT_ONCE:
            yield slides
            slides, pixels = [], 0
    yield slides


def _read(entry: Entry, options: StorageOptions | None, patches: Sequence[_Patch]) -> list[bytes] | str:
    """One slide's patches as PNG files, or why it cannot be read. This runs on a worker."""
    import imagecodecs

    if not entry.pixels_url:
        return "it was indexed from codes or features, so it has no pixels"
    try:
        with open_pixels(entry, options) as slide:
            pictures = (slide.read_region(*patch.box, *patch.size) for patch in patches)
            return [bytes(imagecodecs.png_encode(picture, level=1)) for picture in pictures]
    except (NotFoundError, SlideError, StorageError) as error:
        return str(error)


def _write(folder: Location, name: str, content: bytes, options: StorageOptions | None) -> None:
    fs, path = locate(folder, options)
    if "://" not in absolute(folder):
        fs.makedirs(path, exist_ok=True)
    retrying(lambda: fs.pipe_file(f"{path}/{name}", content), folder)
