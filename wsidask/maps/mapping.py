"""The entry point, and the map from an archive's stored codes."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.maps.result import SimilarityMap
from wsidask.recipe import check_mpp
from wsidask.region import Region
from wsidask.storage import Location, StorageOptions

if TYPE_CHECKING:
    from wsidask.archive.archive import Archive


def similarity_map(
    slide: Location,
    query: Region | Location | NDArray[np.uint8] | None = None,
    *,
    box: Sequence[float] | None = None,
    archive: Archive | Location | None = None,
    descriptor: str | None = None,
    metric: str | None = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    mask: str | None = None,
    mpp: float | None = None,
    storage_options: StorageOptions | None = None,
) -> SimilarityMap:
    """How like a query each tile of a slide is.

    The query is a `Region` of any slide, an image file, an RGB array, or a `box` on this slide.
    Without an `archive` the slide's pixels are compared: `descriptor` is "histogram" (the default) or
    "cooccurrence", and `metric` is "l1" (the default), "l2" or "chi2". With one, its stored codes are.
    `mpp` is the resolution of files that state none.
    """
    if box is not None and query is None and len(box) == 4:
        query = Region(slide, box[0], box[1], box[2], box[3])
    elif box is not None or query is None:
        raise InputError("give one query: a region, an image, or a box of x, y, width and height")
    if not isinstance(query, Region | np.ndarray | str | PathLike):
        raise InputError(f"a query is a Region, an RGB array or a file, not {type(query).__name__}")
    check_mpp(mpp)
    named = {
        "descriptor": descriptor,
        "metric": metric,
        "tile_px": tile_px,
        "tile_mpp": tile_mpp,
        "mask": mask,
    }
    choices: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if archive is None:
        from wsidask.maps.pixels import map_pixels

        return map_pixels(slide, query, mpp, storage_options, **choices)
    if choices:
        raise InputError(
            f"--{min(choices).replace('_', '-')} does not apply to a map from stored codes, "
            "which follow the archive's recipe; leave out one or the other"
        )
    from wsidask.archive.archive import Archive

    if not isinstance(archive, Archive):
        archive = Archive(archive, storage_options=storage_options)
    return _map_codes(archive, slide, query, mpp)


def _map_codes(
    archive: Archive, slide: Location, given: Region | Location | NDArray[np.uint8], mpp: float | None
) -> SimilarityMap:
    from wsidask.search import distance_map

    entry = archive.entry(slide)
    matrix = archive.codes(entry.slide_id)
    query = archive.query(given, mpp=mpp)
    cells = np.zeros(matrix.shape, bool)
    if isinstance(query.given, Region) and query.own and query.own.slide_id == entry.slide_id:
        cells = query.given.cells(entry.width_px, entry.height_px, matrix.shape, entry.cell_px)
    return SimilarityMap(
        similarity=np.asarray(1 - distance_map(query.matrix, matrix) / archive.recipe.bits, np.float32),
        query_cells=cells & matrix.tissue,
        cell_px=entry.cell_px,
        width_px=entry.width_px,
        height_px=entry.height_px,
        name=entry.slide_id,
        method=f"{archive.recipe.bits}-bit codes, Hamming",
        notes=query.notes,
        open_slide=partial(archive.open_slide, entry.slide_id),
    )
