"""`similarity_map`, which chooses between a slide's pixels and an archive's codes."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np

import wsidask
from wsidask.errors import InputError
from wsidask.lazy_types import Archive, Concept, QueryLike
from wsidask.maps.result import SimilarityMap
from wsidask.recipe import check_mpp
from wsidask.region import Region
from wsidask.storage import Location, StorageOptions


def similarity_map(
    slide: Location,
    query: QueryLike | Concept | None = None,
    *,
    box: Sequence[float] | None = None,
    concept: Concept | Location | None = None,
    archive: Archive | Location | None = None,
    descriptor: str | None = None,
    metric: str | None = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    mask: str | None = None,
    mpp: float | None = None,
    storage_options: StorageOptions | None = None,
) -> SimilarityMap:
    """How like a query or a concept each tile of a slide is.

    The query is a `Region` of any slide, an image file, an RGB array, or a `box` on this slide.
    Without an `archive` the slide's pixels are compared: `descriptor` is "histogram" (the default) or
    "cooccurrence", and `metric` is "l1" (the default), "l2" or "chi2". With one, codes are compared, at its
    scale `tile_mpp`. The query may then also be a hit or a concept, and the slide need not be in the archive.
    `concept` is a concept or its file. `mpp` is the resolution of files that state none.
    """
    if sum(form is not None for form in (query, box, concept)) != 1 or (box is not None and len(box) != 4):
        raise InputError("give one query: a region, an image, a concept, or a box of x, y, width and height")
    if box is not None:
        query = Region(slide, box[0], box[1], box[2], box[3])
    elif concept is not None:
        from wsidask.archive.concept import as_concept

        query = as_concept(concept, storage_options)
    assert query is not None
    check_mpp(mpp)
    named = {"descriptor": descriptor, "metric": metric, "tile_px": tile_px, "mask": mask}
    choices: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    if archive is None:
        from wsidask.maps.from_file import map_file

        if not isinstance(query, Region | np.ndarray | str | PathLike):
            raise InputError(
                f"without an archive, a query is a Region, an RGB array or a file, not {type(query).__name__}"
            )
        return map_file(slide, query, mpp, storage_options, tile_mpp=tile_mpp, **choices)
    if choices:
        raise InputError(
            f"--{min(choices).replace('_', '-')} does not apply to a map from stored codes, "
            "which follow the archive's recipe; leave out one or the other"
        )
    from wsidask.maps.from_codes import map_concept, map_query

    if not isinstance(archive, wsidask.Archive):
        archive = wsidask.open(archive, storage_options=storage_options)
    if isinstance(query, wsidask.Concept):
        return map_concept(archive, slide, query, mpp, tile_mpp)
    return map_query(archive, slide, query, mpp, tile_mpp)
