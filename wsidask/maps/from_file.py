"""The map straight from a slide file. Only a few batches of tiles are in memory at a time."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError, NoTissueError, SlideError
from wsidask.maps.descriptors import Reference
from wsidask.maps.result import SimilarityMap
from wsidask.matrix import Window, bounding_window, grid_shape
from wsidask.recipe import Recipe
from wsidask.region import Region
from wsidask.slides import Slide, Tiling, image_slide, open_slide
from wsidask.storage import Location, StorageOptions, public_url

MAX_IMAGE_PIXELS = 4096**2
_MOST_THREADS = 8
_BANDS_PER_THREAD = 4


def map_file(
    location: Location,
    query: Region | Location | NDArray[np.uint8],
    mpp: float | None,
    options: StorageOptions | None,
    *,
    descriptor: str = "histogram",
    metric: str = "l1",
    tile_px: int = 256,
    tile_mpp: float | None = None,
    mask: str = "auto",
) -> SimilarityMap:
    reference, url = Reference(descriptor, metric), public_url(location)
    source = query.slide if isinstance(query, Region) else query
    own = not isinstance(source, np.ndarray) and public_url(source) == url
    with _opened(location, options) as slide:
        slide_mpp = slide.mpp or mpp
        if tile_mpp is not None and slide_mpp is None:
            raise InputError(f"{url} states no resolution, so --tile-mpp needs --mpp")
        scale = slide_mpp or 1.0
        recipe = Recipe(
            tile_px=tile_px, tile_mpp=max(scale, 1.0) if tile_mpp is None else tile_mpp, mask=mask
        )
        if not all(Tiling(slide, recipe, scale, tile_px).shape):
            raise InputError(
                f"{url} is smaller than one tile of {recipe.cell_px(scale):.0f} px; "
                "use a smaller --tile-px or --tile-mpp"
            )
        with _opened(slide if own else source, options) as other:
            query_mpp = other.mpp or mpp
            if (query_mpp is None) != (slide_mpp is None):
                unknown = "the query" if query_mpp is None else url
                raise InputError(
                    f"{unknown} states no resolution; give its µm/px with --mpp (mpp= in Python)"
                )
            cells = None
            if isinstance(query, Region):
                cells = _add_region(reference, other, query, recipe, query_mpp or 1.0)
            else:
                reference.add(_picture(other, (query_mpp or 1.0) / recipe.tile_mpp))
        similarity, lost = _compare(reference, slide, recipe, scale)
    if np.isnan(similarity).all():
        raise NoTissueError(f"no readable tissue was found on {url}; to map glass too, use --mask none")
    notes = {
        "No resolution is stated, so tiles are cut at the file's own pixel size.": slide_mpp is None,
        f"{lost:,} tissue tiles are damaged and were left out.": lost > 0,
    }
    return SimilarityMap(
        similarity=similarity,
        query_cells=cells if own and cells is not None else np.zeros(similarity.shape, bool),
        cell_px=recipe.cell_px(scale),
        width_px=slide.width_px,
        height_px=slide.height_px,
        origin_px=slide.origin_px,
        name=url.rpartition("/")[2],
        method=f"{descriptor}, {metric}",
        notes=tuple(note for note, holds in notes.items() if holds),
        open_slide=partial(open_slide, location, options),
    )


@contextmanager
def _opened(source: Slide | Location | NDArray[np.uint8], options: StorageOptions | None) -> Iterator[Slide]:
    """A slide, whose faults name its file."""
    if isinstance(source, Slide | np.ndarray):
        yield source if isinstance(source, Slide) else image_slide(source)
        return
    try:
        with open_slide(source, options) as slide:
            yield slide
    except SlideError as error:
        raise InputError(f"{public_url(source)}: {error}") from None


def _add_region(
    reference: Reference, slide: Slide, region: Region, recipe: Recipe, mpp: float
) -> NDArray[np.bool_]:
    """Add the region's tissue tiles to the reference, and return their cells."""
    size, cell_px = (slide.width_px, slide.height_px), recipe.cell_px(mpp)
    inside = region.on(slide.origin_px).cells(*size, grid_shape(*size, cell_px), cell_px)
    used = np.zeros_like(inside)
    for cells, tiles in Tiling(slide, recipe, mpp, recipe.tile_px, bounding_window(inside)).batches():
        used.flat[cells] = inside.flat[cells]
        for tile in tiles[inside.flat[cells]]:
            reference.add(tile)
    if not used.any():
        raise NoTissueError("the query holds no readable tissue; mark a region with some, or use --mask none")
    return used


def _picture(image: Slide, scale: float) -> NDArray[np.uint8]:
    """A whole image at the tiles' resolution."""
    width, height = round(image.width_px * scale), round(image.height_px * scale)
    if min(width, height) < 2 or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"at the tiles' resolution the query image is {width} x {height} px, but it must be from "
            "2 x 2 to 4096 x 4096; check --mpp, or give a large one as --query-slide with --box"
        )
    return image.read_region(0, 0, image.width_px, image.height_px, width, height)


def _compare(
    reference: Reference, slide: Slide, recipe: Recipe, mpp: float
) -> tuple[NDArray[np.float32], int]:
    """Each cell's similarity, and the number of damaged tissue tiles. Threads take bands of rows."""
    rows, columns = grid_shape(slide.width_px, slide.height_px, recipe.cell_px(mpp))
    similarity = np.full((rows, columns), np.nan, np.float32)

    def fill(band: tuple[int, int]) -> int:
        tiling = Tiling(slide, recipe, mpp, recipe.tile_px, Window(band[0], 0, band[1] - band[0], columns))
        for cells, tiles in tiling.batches():
            similarity.flat[cells] = [reference.similarity(tile) for tile in tiles]
        return int(tiling.tissue.sum())

    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    edges = np.unique(np.linspace(0, rows, threads * _BANDS_PER_THREAD + 1).astype(int)).tolist()
    with ThreadPoolExecutor(threads) as pool:
        tissue_tiles = sum(pool.map(fill, pairwise(edges)))
    return similarity, tissue_tiles - int(np.isfinite(similarity).sum())
