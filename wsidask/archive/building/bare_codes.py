"""Building an archive from code matrices that were made elsewhere."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.archive import Archive, store_objects
from wsidask.archive.building.upkeep import amend
from wsidask.catalogue.decision import Findings, decide
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError
from wsidask.ingest.table import open_table
from wsidask.lazy_types import Client, DataFrame
from wsidask.matrix import CodeMatrix
from wsidask.recipe import Recipe
from wsidask.search import SHARD_TILES
from wsidask.storage import Location, StorageOptions, redact
from wsidask.store.compaction import even_runs, shard_tiles
from wsidask.store.manifest import OutdatedError
from wsidask.store.segments import new_key, write_segment
from wsidask.store.writer import Change, Writer

_RECIPE = Recipe(mask="none", encoder="none", hasher="none")


class _Slide(NamedTuple):
    entry: Entry
    tissue: NDArray[np.bool_]
    codes: NDArray[np.uint64]


def index_codes(
    pairs: Iterable[tuple[str, CodeMatrix]],
    store: Location,
    *,
    metadata: Location | DataFrame | None = None,
    key_column: str | None = None,
    patient_column: str | None = None,
    columns: Sequence[str] | None = None,
    restore: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    storage_options: StorageOptions | None = None,
    store_options: StorageOptions | None = None,
) -> Archive:
    """Store each slide's code matrix, in place of any that has its id. One shard at a time is in memory."""
    writer = Writer(store_objects(store, storage_options, store_options))
    table = open_table(metadata, storage_options, key_column, patient_column, columns)
    _refuse_fitted(writer)
    held, tiles = list[_Slide](), 0
    for slide in _slides(pairs):
        if restore or not writer.catalogue.removals.matching(slide.entry.file):
            if tiles + slide.entry.tiles > SHARD_TILES:
                _store(writer, held, SHARD_TILES, restore)
                held, tiles = [], 0
            held.append(slide)
            tiles += slide.entry.tiles
    _store(writer, held, shard_tiles(tiles + sum(ref.tiles for ref in writer.manifest.segments)), restore)
    if table:
        amend(writer, table, restore)
    return Archive(
        store,
        client=client,
        scheduler=scheduler,
        storage_options=storage_options,
        store_options=store_options,
    )


def _slides(pairs: Iterable[tuple[str, CodeMatrix]]) -> Iterator[_Slide]:
    seen = set()
    for name, matrix in pairs:
        if not (isinstance(name, str) and name and isinstance(matrix, CodeMatrix)):
            raise InputError("index_codes takes pairs of a slide id, which is text, and a CodeMatrix")
        if (slide_id := redact(name)) in seen:
            raise InputError(f"the slide id {slide_id!r} comes twice")
        seen.add(slide_id)
        (rows, columns), cell_px, tiles = matrix.shape, _RECIPE.tile_px, matrix.tiles
        entry = Entry(
            slide_id=slide_id,
            url="",
            state="indexed" if tiles else "empty",
            reason="" if tiles else "it has no tissue cell",
            tiles=tiles,
            width_px=columns * cell_px,
            height_px=rows * cell_px,
            cell_px=cell_px,
            key=new_key() if tiles else 0,
        )
        yield _Slide(entry, matrix.tissue.copy(), matrix.codes[matrix.tissue])


def _store(writer: Writer, slides: Sequence[_Slide], limit: int, restore: bool) -> None:
    writer.initialise()
    writer.refresh()
    coded = [slide for slide in slides if slide.entry.key]
    segments = [
        write_segment(
            writer.objects,
            writer.manifest.version,
            ((coded[n].entry.key, CodeMatrix.scatter(coded[n].tissue, coded[n].codes)) for n in run),
        )
        for run in even_runs([slide.entry.tiles for slide in coded], limit)
    ]
    findings = Findings(read=[slide.entry for slide in slides], restore=restore)

    def add() -> Change:
        _refuse_fitted(writer)
        return Change.of(decide(writer.catalogue, findings), segments, recipe=_RECIPE)

    try:
        writer.commit(add)
    except OutdatedError:
        _store(writer, slides, limit, restore)


def _refuse_fitted(writer: Writer) -> None:
    if writer.manifest.fit:
        raise InputError(f"{writer.objects.url} holds codes of its own hash; put bare codes in another store")
