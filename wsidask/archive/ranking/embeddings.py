"""A model's embeddings of a query and of its candidates: from memory, or else read and computed."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched

import numpy as np

from wsidask.archive.files import open_pixels
from wsidask.archive.matrices import read_matrices
from wsidask.archive.version import Version
from wsidask.encoding.encoder import Features, Tiles
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.matrix import CodeMatrix, Window
from wsidask.progress import query_progress
from wsidask.queries.query import Query
from wsidask.reranking.scores import unit
from wsidask.reranking.squares import (
    MOST_SQUARES,
    Embedding,
    Reranker,
    Square,
    choose_squares,
    embed,
    read_squares,
)

CENTRE_REGIONS = 32
"""How many regions of the archive give the mean that embeddings are centred on."""

type _Spot = tuple[int, Square]
"""A slide's number, and a square of it."""


def embed_regions(
    source: Version, reranker: Reranker, query: Query, candidates: Sequence[tuple[int, Window]]
) -> tuple[Features, Features]:
    """A vector of length 1 for the query, and one for each candidate, which is NaN if it cannot be read.

    Each is the mean over the region's squares of their embeddings, less the archive's mean embedding.
    """
    side = reranker.side_cells(query.matrix.shape, source.recipe.tile_px * source.recipe.tile_mpp)
    tiles, typical = _query_tiles(query, reranker, side), _typical_slides(source)
    matrices = read_matrices(source, sorted({*typical, *(slide for slide, _ in candidates)}))

    def spots(slide: int, window: Window, most: int) -> list[_Spot]:
        cell_px = source.cell_px(source.snapshot.entries[slide])
        tissue = matrices[slide].tissue[window.slices]
        return [(slide, s) for s in choose_squares(tissue, window.box(cell_px)[:2], cell_px, side, most)]

    regions = [spots(slide, window, reranker.squares_a_candidate) for slide, window in candidates]
    sample = [
        spot for place in _typical_windows(typical, matrices, math.ceil(side)) for spot in spots(*place, 1)
    ]
    asked, known = _embedded(source, reranker, tiles, [*sample, *(spot for some in regions for spot in some)])
    background = [known[spot] for spot in sample if spot in known]
    centre = np.mean(background, 0) if len(background) >= CENTRE_REGIONS // 4 else 0

    def pooled(rows: Sequence[Features]) -> Features:
        return unit(unit(np.array(rows) - centre).mean(0)) if rows else np.full_like(asked[0], np.nan)

    return pooled(asked), np.array([pooled([known[s] for s in some if s in known]) for some in regions])


def _query_tiles(query: Query, reranker: Reranker, side_cells: float) -> Tiles:
    assert query.box
    assert query.open_slide
    (x, y, width, height), (rows, columns) = query.box, query.matrix.shape
    cell_px = min(width / columns, height / rows)
    squares = choose_squares(query.matrix.tissue, (x, y), cell_px, side_cells, MOST_SQUARES)
    try:
        with query.open_slide() as slide:
            return read_squares(slide, squares, reranker.model.input_px)
    except (SlideError, NotFoundError) as error:
        raise InputError(f"re-ranking by a model needs the query's pixels: {error}") from None


def _typical_slides(source: Version) -> list[int]:
    """A seeded sample of the slides that have pixels. In a small archive, slides come several times."""
    coded = np.random.default_rng(0).permutation(np.flatnonzero(source.snapshot.tiles))
    shown = [
        slide for slide in coded[: 32 * CENTRE_REGIONS].tolist() if source.snapshot.entries[slide].pixels_url
    ]
    return (shown * CENTRE_REGIONS)[:CENTRE_REGIONS]


def _typical_windows(
    slides: Sequence[int], matrices: Mapping[int, CodeMatrix], side: int
) -> list[tuple[int, Window]]:
    """On each slide, a window around a seeded cell of tissue."""
    random, windows = np.random.default_rng(0), []
    for slide in slides:
        matrix = matrices[slide]
        sides = np.minimum(side, matrix.shape)
        corner = (random.choice(np.argwhere(matrix.tissue)) - sides // 2).clip(0, matrix.shape - sides)
        windows.append((slide, Window(*corner.tolist(), *sides.tolist())))
    return windows


def _embedded(
    source: Version, reranker: Reranker, query: Tiles, spots: Sequence[_Spot]
) -> tuple[list[Features], dict[_Spot, Features]]:
    """The embeddings of the query's tiles, and of each spot that can be read."""
    model, cache, entries = reranker.model, source.embeddings, source.snapshot.entries
    known, missing = dict[_Spot, Features](), list[_Spot]()
    for slide, square in dict.fromkeys(spots):
        if (row := cache.get(entries[slide], (model, square))) is not None:
            known[slide, square] = row
        elif entries[slide].pixels_url:
            missing.append((slide, square))
    by_slide = defaultdict(list)
    for slide, square in missing:
        by_slide[slide].append(square)
    # A task has few squares, so that they spread evenly over the cores even if they lie on one slide.
    runs = [(slide, run) for slide, squares in by_slide.items() for run in batched(squares, 3, strict=False)]
    works: list[Callable[[], Sequence[Features | None]]] = [partial(embed, model, query)]
    works += [
        Embedding(model, partial(open_pixels, entries[s], source.slide_options), run) for s, run in runs
    ]
    with query_progress("Re-ranking", len(query) + len(missing), "regions") as advance:
        asked, *results = source.run(works, lambda rows: advance(len(rows)))
    fresh = {
        (slide, square): row
        for (slide, run), rows in zip(runs, results, strict=True)
        for square, row in zip(run, rows, strict=True)
        if row is not None
    }
    cache.put((entries[slide], (model, square), row) for (slide, square), row in fresh.items())
    return [row for row in asked if row is not None], known | fresh
