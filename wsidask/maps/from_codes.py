"""Maps from an archive's codes: of a query, or of a concept."""

from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsidask.archive.archive import Archive
from wsidask.archive.concept import Concept
from wsidask.archive.resolving.resolver import QueryLike
from wsidask.maps.result import SimilarityMap
from wsidask.queries.query import Query
from wsidask.region import Region
from wsidask.search import distance_map
from wsidask.storage import Location, public_url

_SMOOTHING_CELLS = 0.6  # the standard deviation of the Gaussian over a tile and its eight neighbours


def map_query(
    archive: Archive, slide: Location, given: QueryLike, mpp: float | None, tile_mpp: float | None
) -> SimilarityMap:
    """1 - d / bits, where d is the Hamming distance from a tile to the query's nearest."""
    query = archive.query(given, mpp=mpp, tile_mpp=tile_mpp)
    whole = archive.query(Region(slide), mpp=mpp, tile_mpp=query.tile_mpp)
    cells, bits = np.zeros(whole.matrix.shape, bool), archive.recipe.bits
    if query.window and whole.window and query.own == whole.own:
        cells[query.window.slices] = query.matrix.tissue
    return _on_slide(whole, slide)(
        similarity=np.asarray(1 - distance_map(query.matrix, whole.matrix) / bits, np.float32),
        query_cells=cells,
        method=f"{bits}-bit codes, Hamming",
        notes=(*query.notes, *whole.notes),
    )


def map_concept(
    archive: Archive, slide: Location, given: Concept, mpp: float | None, tile_mpp: float | None
) -> SimilarityMap:
    """Each tile's score, averaged with its neighbours', and the tiles that the concept takes."""
    concept = archive.relearn(given, tile_mpp=tile_mpp)
    whole = archive.query(Region(slide), mpp=mpp, tile_mpp=concept.tile_mpp)
    matrix, classifier = whole.matrix, concept.classifier
    distances, similarity = np.zeros(matrix.shape), np.full(matrix.shape, np.nan, np.float32)
    distances[matrix.tissue] = classifier.distances(matrix.codes[matrix.tissue])
    similarity[matrix.tissue] = classifier.scores(_smoothed(distances, matrix.tissue))
    notes = {
        f"The archive's codes have changed, so {concept.title} was learned again.": concept is not given,
        "The slide is unlike all tissue that the model was fitted on.": whole.foreign,
    }
    return _on_slide(whole, slide)(
        similarity=similarity,
        query_cells=np.zeros(matrix.shape, bool),
        taken=matrix.tissue & (distances <= classifier.limit),
        method=concept.name or "concept",
        notes=(*(note for note, holds in notes.items() if holds), *concept.notes, *whole.notes),
    )


def _smoothed(values: NDArray[np.float64], tissue: NDArray[np.bool_]) -> NDArray[Any]:
    """For each tissue cell, a weighted mean over the tissue around it. `values` is 0 on glass."""
    sums, weights = (
        cv2.GaussianBlur(grid, (3, 3), _SMOOTHING_CELLS, borderType=cv2.BORDER_CONSTANT)[tissue]
        for grid in (values, tissue.astype(np.float64))
    )
    return np.asarray(sums / weights)


def _on_slide(whole: Query, slide: Location) -> partial[SimilarityMap]:
    """A map's geometry, from the catalogue if the slide's stored codes were used, and else from its file."""
    assert whole.box
    assert whole.open_slide
    if whole.window and (entry := whole.own):
        name, size, origin_px = entry.slide_id, (entry.width_px, entry.height_px), entry.origin_px
    else:
        with whole.open_slide() as opened:
            name, size = public_url(slide).rpartition("/")[2], (opened.width_px, opened.height_px)
            origin_px = opened.origin_px
    return partial(
        SimilarityMap,
        cell_px=whole.box[2] / whole.matrix.shape[1],
        width_px=size[0],
        height_px=size[1],
        origin_px=origin_px,
        name=name,
        open_slide=whole.open_slide,
    )
