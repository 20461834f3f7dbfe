"""Queries that come as features: a vector, a grid of vectors, or a file of them."""

from dataclasses import replace
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np

from wsidask.archive.version import Version
from wsidask.errors import InputError, SlideError
from wsidask.ingest.feature_kinds import FeatureKind
from wsidask.ingest.feature_layouts import open_feature_file
from wsidask.matrix import CodeMatrix, bounding_window
from wsidask.queries.foreign import is_foreign
from wsidask.queries.query import Query
from wsidask.region import Region
from wsidask.slides import stat
from wsidask.storage import locate, public_url, retrying
from wsidask.tables import barcode_patient


def of_vectors(source: Version, given: Any) -> Query:
    """From a vector, a grid whose glass is NaN, a `.npy` file of either, or rows of `Archive.features`."""
    if hasattr(given, "obs") and hasattr(given, "X"):
        return _of_anndata(source, given)
    grid = _numbers(_read_array(source, given) if isinstance(given, str | PathLike) else given)
    if grid.shape[:-1] in ((), (1,)):
        grid = grid.reshape(1, 1, -1)
    if grid.ndim != 3:
        raise InputError(
            f"features must have the shape (d,) or (rows, columns, d), not {grid.shape}; "
            "for several vectors, give their grid or their mean"
        )
    tissue = ~np.isnan(grid).all(2)
    return _coded(source, Query.blank(given), tissue, grid[tissue])


def of_feature_file(source: Version, region: Region, mpp: float | None) -> Query:
    """A region of a feature file that is not in the archive. With no box, it is all of its slide."""
    found = stat(region.slide, source.slide_options)
    try:
        with open_feature_file(found.address, source.slide_options, whole=region.bounds is None) as file:
            if file.count and (reason := file.kind.contradiction(FeatureKind.of(source.snapshot.model))):
                raise SlideError(reason)
            side = file.side or source.recipe.tile_px
            shape, cells, patches = file.placement(side)
            cell_px = side / mpp if file.in_microns and mpp else side
            inside = region.cells(round(shape[1] * cell_px), round(shape[0] * cell_px), shape, cell_px)
            tissue, marked = np.zeros(shape, bool), inside.flat[cells]
            tissue.flat[cells[marked]] = True
            rows = file.features(patches[marked])
    except SlideError as error:
        raise InputError(f"{found.url}: {error}") from None
    own = next(iter(source.holding(found)), None)
    patient = own.patient if own else barcode_patient(found.url.rpartition("/")[2])
    query = Query.blank(region, own=own, patient=patient, whole=region.bounds is None, name=region.name)
    return _coded(source, query, tissue[bounding_window(inside).slices], rows)


def _of_anndata(source: Version, table: Any) -> Query:
    """Tiles of one slide, as they lie on it."""
    if not {"slide_id", "row", "column"} <= set(table.obs) or table.obs["slide_id"].nunique() != 1:
        raise InputError("AnnData as a query must be rows of archive.features(slide), for one slide")
    places = table.obs[["row", "column"]].to_numpy(np.int64)
    places, first = np.unique(places - places.min(0), axis=0, return_index=True)
    tissue = np.zeros(places.max(0) + 1, bool)
    tissue[*places.T] = True
    own = source.snapshot.by_id.get(table.obs["slide_id"].iloc[0])
    query = Query.blank(table, own=own, patient=own.patient if own else None)
    return _coded(source, query, tissue, _numbers(table.X)[first])


def _coded(source: Version, query: Query, tissue: Any, rows: Any) -> Query:
    model = source.snapshot.model
    if not len(rows):
        return query
    if rows.shape[1] != model.feature_length:
        raise InputError(
            f"the query's features are of length {rows.shape[1]}, "
            f"and the store's of length {model.feature_length}"
        )
    matrix = CodeMatrix.scatter(tissue, model.hash(rows))
    query = replace(query, matrix=matrix, features=rows, tile_mpp=source.recipe.tile_mpp)
    if not query.own and is_foreign(model, rows):
        note = "The query's features are unlike all that this archive was fitted on, so the hits mean little."
        return replace(query, foreign=True, notes=(note,))
    return query


def _numbers(values: Any) -> Any:
    try:
        return np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"features must be an array of numbers: {error}") from None


def _read_array(source: Version, location: Any) -> Any:
    fs, path = locate(location, source.slide_options)
    content = retrying(lambda: fs.cat_file(path), public_url(location))
    try:
        return np.lib.format.read_array(BytesIO(content), allow_pickle=False)
    except ValueError, EOFError:
        raise InputError(f"{public_url(location)} is neither an .h5 file nor a .npy array") from None
