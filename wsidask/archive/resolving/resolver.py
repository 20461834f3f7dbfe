"""From what the user marked to a code matrix."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.hits import Hit
from wsidask.archive.resolving.regions import MarkedSlide, of_region
from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError, NoTissueError
from wsidask.matrix import CodeMatrix
from wsidask.queries.query import Query
from wsidask.recipe import check_mpp
from wsidask.region import Region
from wsidask.storage import Location, public_url, redact
from wsidask.tables import FEATURE_SUFFIXES

type Image = Location | NDArray[np.uint8]
type QueryLike = Region | Hit | CodeMatrix | Vectors | Image


@dataclass(frozen=True, eq=False)
class Vectors:
    """Marks an array, or its file, as features and not as a picture."""

    values: Any


def resolve(
    source: Version, given: QueryLike, mpp: float | None = None, tile_mpp: float | None = None
) -> Query:
    """The codes of anything that a user marks, at the scale `tile_mpp` or else at the one that suits it."""
    check_mpp(mpp)
    if isinstance(given, Hit):
        found_at = _scale_of(source, given)
        given, tile_mpp = given.to_region(), tile_mpp or found_at
    elif (
        isinstance(given, str) and given in source.snapshot.by_id and not _is_file(source, given)
    ) or holds_features(given):
        given = Region(given)
    if isinstance(given, Vectors):
        from wsidask.archive.resolving.feature_queries import of_vectors

        query = of_vectors(source.at(tile_mpp), given.values)
    elif isinstance(given, CodeMatrix):
        query = Query(given, given, tile_mpp=source.at(tile_mpp).recipe.tile_mpp)
    elif isinstance(given, Region):
        query = _of_region(source, given, mpp, tile_mpp)
    else:
        from wsidask.archive.resolving.outside_queries import of_image

        query = of_image(source, given, mpp, tile_mpp)
    if not query.matrix.tiles:
        raise NoTissueError("the query holds no tissue, only glass; mark a region with tissue in it")
    return query


def holds_features(given: object) -> TypeGuard[Location]:
    """Whether it names an HDF5 file."""
    return isinstance(given, str | PathLike) and public_url(given).lower().endswith(FEATURE_SUFFIXES)


def _scale_of(source: Version, hit: Hit) -> float | None:
    """The scale at which a hit was found. One from another archive must be of a slide that this one has."""
    entry = source.snapshot.by_id.get(hit.slide_id)
    if entry is None or (entry.url, entry.size) != (hit.entry.url, hit.entry.size):
        raise NotFoundError(
            f"this archive does not hold the hit's slide, {hit.slide_id}; search for hit.pixels()"
        )
    return hit.tile_mpp if hit.tile_mpp in source.scales else None


def _indexed(source: Version, slide: Location) -> Entry | None:
    """The slide's entry, or None for a file outside the archive, even one named like a slide in it."""
    if (entry := source.exact(slide)) or _is_file(source, slide):
        return entry
    try:
        return source.entry(slide)
    except NotFoundError:
        raise NotFoundError(f"{redact(str(slide))} is neither in the archive nor a file") from None


def _of_region(source: Version, region: Region, mpp: float | None, tile_mpp: float | None) -> Query:
    entry = _indexed(source, region.slide)
    if entry and entry.state == "failed" and mpp is None:
        raise InputError(f"{entry.slide_id} has no codes (failed): {entry.reason}")
    if entry and entry.state != "failed":
        return of_region(source, MarkedSlide.indexed(source, entry), region, tile_mpp)
    if holds_features(region.slide):
        from wsidask.archive.resolving.feature_queries import of_feature_file

        return of_feature_file(source.at(tile_mpp), region, mpp)
    from wsidask.archive.resolving.outside_queries import of_file_region

    return of_file_region(source, region, entry.url if entry else region.slide, mpp, tile_mpp)


def _is_file(source: Version, location: Location) -> bool:
    from wsidask.slides import stat

    try:
        stat(location, source.slide_options)
    except NotFoundError:
        return False
    return True
