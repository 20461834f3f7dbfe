"""From the examples that a user gives as like or unlike to their codes and places."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wsidask.archive.concept import Cells, Example
from wsidask.archive.hits import Hit
from wsidask.archive.resolving.resolver import QueryLike, resolve
from wsidask.archive.teaching.marked_files import expand_files
from wsidask.archive.version import Version
from wsidask.archive.window_codes import read_windows
from wsidask.catalogue.entry import Entry
from wsidask.concepts.regression import Mark
from wsidask.concepts.shard_work import evenly
from wsidask.errors import InputError, NoTissueError
from wsidask.matrix import CodeMatrix, grid_shape
from wsidask.progress import log
from wsidask.queries.query import Query
from wsidask.region import Region
from wsidask.search.blocks import Numbers
from wsidask.storage import Location, redact

if TYPE_CHECKING:
    from wsidask.annotations import Annotation

type Examples = QueryLike | Annotation | Iterable[QueryLike | Annotation]
"""One or many: hits, regions, pictures, code matrices, annotation files, or folders of such files."""

_ALL_TILES = 2048  # The marks share this many tiles,
_FEWEST_TILES = 32  # but each may have this many.
_BOX = ("slide_id", "x", "y", "width", "height")


class Marked(NamedTuple):
    """One example, as codes to learn from and as a place to remember."""

    mark: Mark
    example: Example
    entry: Entry | None
    shape: tuple[int, int]


def as_list(examples: Examples | None) -> list[Any]:
    """A hit, an array and a path can each be iterated, but are one example."""
    if examples is None:
        return []
    one = isinstance(examples, str | PathLike | Mapping | np.ndarray) or not isinstance(examples, Iterable)
    return [examples] if one else list(examples)  # type: ignore[arg-type]


def resolve_examples(
    source: Version,
    like: Sequence[Any],
    unlike: Sequence[Any],
    *,
    mpp: float | None,
    tile_mpp: float | None,
    label: str | None = None,
    slide: Location | None = None,
) -> list[tuple[Query, bool]]:
    """Each example as a query, and whether it is like. All are at `tile_mpp`, or at the first one's scale.

    `slide` is where a bare annotation lies.
    """
    examples, resolved = expand_files(source, like, unlike, label), []
    if examples and isinstance(first := examples[0].example, Hit) and first.tile_mpp in source.scales:
        tile_mpp = tile_mpp or first.tile_mpp
    stored = _stored_hits(source.at(tile_mpp), [one.example for one in examples]) if tile_mpp else {}
    for place, (given, is_like, drawn) in enumerate(examples):
        try:
            query = stored.get(place) or resolve(source, _query_like(given, slide), mpp, tile_mpp)
        except NoTissueError as error:
            if not drawn:
                raise NoTissueError(f"the example {_name(given)} cannot be used: {error}") from None
            log.warning("skipped %s: %s", _name(given), error)
            continue
        if query.foreign:
            log.warning("the example %s is unlike all tissue that the model was fitted on", _name(given))
        tile_mpp = query.tile_mpp
        resolved.append((query, is_like))
    return resolved


def marks_of(source: Version, resolved: Sequence[tuple[Query, bool]]) -> list[Marked]:
    """An even sample of each example's tiles. A place that is given twice counts once."""
    most = max(_ALL_TILES // max(len(resolved), 1), _FEWEST_TILES)
    marked: dict[object, Marked] = {}
    for query, like in resolved:
        mark, own = Mark(evenly(query.matrix.codes[query.matrix.tissue], most), like), query.own
        cells = _cells(source, query, most)
        example = Example(like, own.slide_id, own.digest, cells) if own and cells else Example(like)
        key = example.slide_id, cells, mark.codes.tobytes()
        if marked.setdefault(key, Marked(mark, example, own, query.matrix.shape)).mark.like != like:
            raise InputError(f"{_name(query.given)} is given both as like and as unlike")
    return list(marked.values())


def entry_of(source: Version, example: Example) -> Entry | None:
    """The slide that an example lies on, if the archive still has it at this scale. No file is looked for."""
    entry = source.snapshot.by_id.get(example.slide_id)
    held = entry and entry.digest == example.digest and entry.coding(source.snapshot.scale).key
    return entry if held else None


def recall(source: Version, examples: Iterable[Example]) -> Iterator[Marked]:
    """The examples that the archive still has, with today's codes."""
    matrices: dict[str, CodeMatrix] = {}
    for example in sorted(examples, key=lambda example: example.slide_id):
        if not (example.cells and (entry := entry_of(source, example))):
            continue
        if entry.slide_id not in matrices:
            matrices = {entry.slide_id: source.snapshot.matrix(entry)}
        matrix, cells = matrices[entry.slide_id], np.array(example.cells)
        within = tuple(cells[(cells < matrix.shape).all(1)].T)
        if len(codes := matrix.codes[within][matrix.tissue[within]]):
            rows, columns = (np.ptp(cells, axis=0) + 1).tolist()
            yield Marked(Mark(codes, example.like), example, entry, (rows, columns))


def marked_cells(source: Version, examples: Iterable[Example]) -> Numbers:
    """The slide's number, row and column of each cell that the examples cover."""
    found = ((entry, example.cells) for example in examples if (entry := entry_of(source, example)))
    numbered = ((source.number(entry), cells) for entry, cells in found)
    return np.array([(number, *cell) for number, cells in numbered for cell in cells], np.int64).reshape(
        -1, 3
    )


def _stored_hits(source: Version, examples: Sequence[Any]) -> dict[int, Query]:
    """What `resolve` would give for the examples that are plain windows of this version, read all at once."""
    hits = {
        place: hit
        for place, hit in enumerate(examples)
        if isinstance(hit, Hit)
        and (hit.tile_mpp, hit.angle) == (source.recipe.tile_mpp, 0)
        and source.snapshot.by_id.get(hit.slide_id) == hit.entry
    }
    places = [(source.number(hit.entry), hit.window) for hit in hits.values()]
    found = zip(hits.items(), places, read_windows(source, places), strict=True)
    return {
        place: Query(matrix, hit, own=hit.entry, tile_mpp=hit.tile_mpp, window=window)
        for (place, hit), (_, window), matrix in found
    }


def _cells(source: Version, query: Query, most: int) -> Cells:
    """Where an example's tiles lie on the grid of its own slide, if it has one."""
    if query.window:
        cells = np.argwhere(query.matrix.tissue) + query.window[:2]
    elif (own := query.own) and own.cell_px and query.box:
        size, cell_px = (own.width_px, own.height_px), source.cell_px(own)
        cells = np.argwhere(Region("", *query.box).cells(*size, grid_shape(*size, cell_px), cell_px))
    else:
        return ()
    return tuple((row, column) for row, column in evenly(cells, most).tolist())


def _query_like(given: Any, slide: Location | None) -> Any:
    """Also takes a row of a table of hits, and an annotation on a known slide."""
    if isinstance(given, Mapping) and not isinstance(given, Hit) and set(_BOX) <= set(given):
        return Region(*(given[name] for name in _BOX))
    if not hasattr(given, "cropped"):
        return given
    if slide is None:
        raise InputError(f"say which slide {given.name!r} is drawn on: Region(slide, annotation=...)")
    return Region(slide, annotation=given)


def _name(given: object) -> str:
    if isinstance(given, Hit):
        given = given.to_region()
    return redact(str(given)) if isinstance(given, Region | str | PathLike) else f"({type(given).__name__})"
