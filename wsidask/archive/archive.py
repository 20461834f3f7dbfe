"""The open archive."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import compress
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import asdict
from numpy.typing import ArrayLike

from wsidask.archive.building import upkeep
from wsidask.archive.concept import Concept, as_concept
from wsidask.archive.current import Current
from wsidask.archive.hits import Batch, Hits
from wsidask.archive.options import Search, SearchOptions
from wsidask.archive.resolving.resolver import Image, QueryLike, Vectors, holds_features, resolve
from wsidask.archive.rows import Row, Rows, slide_rows
from wsidask.archive.teaching.marks import Examples, as_list
from wsidask.archive.teaching.refined_search import answer
from wsidask.archive.teaching.teachable import Teachable
from wsidask.archive.version import THREADS, Version
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NoTissueError, StorageError
from wsidask.ingest.table import open_table
from wsidask.lazy_types import AnnData, Client, DataFrame, Slide, SlideFile
from wsidask.matrix import CodeMatrix
from wsidask.progress import log, some
from wsidask.queries.query import Query
from wsidask.recipe import Recipe
from wsidask.region import Region
from wsidask.storage import Location, StorageOptions
from wsidask.store import manifest as manifests
from wsidask.store.garbage import GRACE_HOURS, Collected
from wsidask.store.manifest import OutdatedError, reading_version
from wsidask.store.objects import Objects
from wsidask.store.verify import find_damage
from wsidask.store.writer import Writer
from wsidask.tables import Where

if TYPE_CHECKING:
    from wsidask.archive.building.index_run import IndexRun
    from wsidask.cluster.fanout import Fanout
    from wsidask.encoding import Model


class Archive(Teachable):
    """One version of a store. It moves to the newest on `refresh`, its own changes and any removal.

    Any number of threads may search it at once.
    """

    def __init__(
        self,
        store: Location,
        *,
        client: Client | None = None,
        scheduler: str | None = None,
        storage_options: StorageOptions | None = None,
        store_options: StorageOptions | None = None,
    ) -> None:
        """`storage_options` go to fsspec for slides and tables, and for the store unless it has its own."""
        if client is not None and scheduler is not None:
            raise InputError("give either a client or a scheduler")
        self._objects = store_objects(store, storage_options, store_options)
        manifests.require(self._objects)
        self.url = self._objects.url
        self.last_run: IndexRun | None = None
        """What `index` did, on the archive that it returns."""
        self._fanout: Fanout | None = None
        self._owns_client = scheduler is not None
        if client is not None or scheduler is not None:
            from wsidask.cluster import connect, fanout

            self._fanout = fanout.Fanout(client or connect.connect(str(scheduler)))
        self._current = Current(self._objects, storage_options, self._fanout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Archive({self.url!r}, {len(self.source.snapshot.by_id):,} slides, version {self.version})"

    def _repr_html_(self) -> str:
        from wsidask.reports.pages import archive_html

        return archive_html(self)

    def close(self) -> None:
        """Leave the scheduler, if this archive connected to it by address."""
        if self.client and self._owns_client:
            self.client.close()

    @property
    def client(self) -> Client | None:
        return self._fanout.client if self._fanout else None

    @property
    def storage_options(self) -> StorageOptions | None:
        return self._current.pinned.slide_options

    @property
    def version(self) -> int:
        return self.source.snapshot.manifest.version

    @property
    def recipe(self) -> Recipe:
        return self.source.recipe

    @property
    def model(self) -> Model:
        """The encoder and the fitted hash of the main scale."""
        return self._read(lambda source: source.snapshot.model)

    def refresh(self) -> Self:
        """Move to the newest version. Only what changed is read."""
        self._current.refresh()
        return self

    def load(self) -> Self:
        """Verify every segment and bring it into memory, here or on the workers, ahead of the first query."""

        def load_scales(source: Version) -> None:
            for tile_mpp in source.scales:
                source.at(tile_mpp).load()

        self._read(load_scales)
        return self

    def search(
        self,
        query: QueryLike | Concept | None = None,
        *,
        like: Examples = (),
        unlike: Examples = (),
        image: Image | None = None,
        concept: Concept | Location | None = None,
        features: ArrayLike | Location | AnnData | None = None,
        slide: Location | None = None,
        box: Sequence[float] | None = None,
        report: Location | None = None,
        export: Location | None = None,
        mpp: float | None = None,
        **options: Unpack[SearchOptions],
    ) -> Hits:
        """The regions most like a `Region`, an image file, an RGB array, a `CodeMatrix` or a `Concept`.

        `like` and `unlike` refine a query by examples, as `learn` takes them. They do not come back as hits.
        `image`, `concept`, or `slide` with or without `box`, name the query as the command line does.
        `features` is a vector (d,), a grid (rows, columns, d), a feature file, or rows of `Archive.features`.
        `mpp` is the resolution of a query that states none. `report` is an HTML file to write,
        and `export` a folder for the hits' patches.
        """
        if box is not None and (slide is None or len(box) != 4):
            raise InputError("a box is x, y, width and height, and needs a slide")
        region = None if slide is None else Region(slide, *(() if box is None else box))  # type: ignore[arg-type]
        vectors = features if features is None or holds_features(features) else Vectors(features)
        taught = None if concept is None else as_concept(concept, self.storage_options)
        if len(given := [form for form in (query, image, vectors, region, taught) if form is not None]) != 1:
            raise InputError("give one query: a region, an image, a slide, features, a concept or codes")
        search = Search(**options)
        marks = as_list(like), as_list(unlike)
        hits = self._read(lambda source: answer(source, given[0], search, *marks, mpp))
        if report is not None:
            hits.save_report(report)
        if export is not None and hits:
            hits.export(export)
        return hits

    def query(self, given: QueryLike, *, mpp: float | None = None, tile_mpp: float | None = None) -> Query:
        """What `search` would look for: the code matrix, and the slide and patient that it comes from."""
        return self._read(lambda source: resolve(source, given, mpp, tile_mpp))

    def search_many(
        self, queries: Iterable[QueryLike], *, mpp: float | None = None, **options: Unpack[SearchOptions]
    ) -> Batch:
        """The hits of each query. Several run at once."""
        with ThreadPoolExecutor(THREADS) as pool:
            return Batch(pool.map(partial(self.search, mpp=mpp, **options), queries))

    def search_annotations(
        self,
        slide: Location,
        annotation: Location,
        *,
        mpp: float | None = None,
        **options: Unpack[SearchOptions],
    ) -> Batch:
        """One query for each region in a QuPath, ASAP or ImageScope file, except those off the tissue."""
        from wsidask.annotations import read_annotations

        batch, skipped = Batch(), []
        for marked in read_annotations(annotation, self.storage_options):
            try:
                batch.append(self.search(Region(slide, annotation=marked), mpp=mpp, **options))
            except NoTissueError as error:
                skipped.append(f"{marked.name}: {error}")
        if not batch:
            raise NoTissueError(
                f"no annotation can be searched for: {skipped[0] if skipped else 'there is none'}"
            )
        for reason in skipped:
            log.warning("skipped %s", reason)
        return batch

    @property
    def entries(self) -> Mapping[str, Entry]:
        """The catalogue, by slide id."""
        return MappingProxyType(self.source.snapshot.by_id)

    def entry(self, slide: Location) -> Entry:
        """What the catalogue holds on a slide, given by id or URL."""
        return self.source.entry(slide)

    def codes(self, slide: Location, *, tile_mpp: float | None = None) -> CodeMatrix:
        """A slide's code matrix, at the main scale or at the one named."""
        return self._read(lambda source: source.at(tile_mpp).snapshot.matrix(source.entry(slide)))

    def features(self, slide: Location, *, tile_mpp: float | None = None) -> AnnData:
        """A slide's features: `.X` is tiles by features, and `.obsm["spatial"]` the tiles' top left corners.

        `.obs["code"]` and `.obsm["bits"]` are their codes. Features that the store does not keep are read
        from their imported file, or computed from the slide.
        """
        from wsidask.archive.features import to_anndata

        return self._read(lambda source: to_anndata(source.at(tile_mpp), source.entry(slide)))

    def open_slide(self, slide: Location) -> Slide:
        """An indexed slide's file, to read pixels from."""
        return self.source.open_slide(self.entry(slide))

    def was_removed(self, file: SlideFile) -> bool:
        """Whether a file, wherever it lies, holds tissue that was removed from the archive."""
        from wsidask.archive.files import was_removed

        return self._read(lambda source: was_removed(file, source.snapshot.removals, source.slide_options))

    def slides(self, where: Where | None = None) -> Rows[Row]:
        """Every slide with its state and metadata, or those that pass a filter."""
        source = self.source
        entries = source.snapshot.entries
        chosen = compress(entries, source.filters.select(where)) if where else entries
        return slide_rows(chosen, source.columns)

    def status(self) -> dict[str, Any]:
        """The archive's size, recipe and version. `tiles` and the fit are the main scale's."""
        source = self.source
        snapshot = source.snapshot
        manifest, states = snapshot.manifest, Counter(entry.state for entry in snapshot.entries)
        recipe = manifest.recipe
        return {
            "url": self.url,
            "format": manifest.format if manifest.version else manifests.FORMAT,
            "version": manifest.version,
            "slides": len(snapshot.entries),
            **{state: states[state] for state in ("indexed", "partial", "empty", "failed")},
            "patients": len(snapshot.patient_numbers),
            "tiles": int(snapshot.tiles.sum()),
            "segments": len(manifest.segments),
            "bytes": sum(ref.nbytes for ref in manifest.segments),
            **({name: v for name, v in asdict(recipe).items() if name != "other_mpps"} if recipe else {}),
            "scales": list(source.scales),
            "tiles_by_scale": [int(source.at(tile_mpp).snapshot.tiles.sum()) for tile_mpp in source.scales],
            "unfinished_scales": [mpp for mpp in source.recipe.scales if mpp not in source.scales],
            "fitted_on": manifest.fit.slides if manifest.fit else None,
            "provisional": bool(manifest.fit and manifest.fit.provisional),
            "keep_features": manifest.keep_features,
            "columns": self.source.columns,
        }

    def metadata(
        self,
        table: Location | DataFrame,
        *,
        key_column: str | None = None,
        patient_column: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[str]:
        """Amend metadata from a table, with no slide read. Returns the ids of the slides that changed."""
        source = open_table(table, self.storage_options, key_column, patient_column, columns)
        return self._write(lambda writer: upkeep.amend(writer, source))

    def remove(self, *slides: Location | Iterable[Location], patient: str | Iterable[str] = ()) -> list[str]:
        """Hide slides, or all of a patient's, at once and from later runs. `compact` then purges them."""
        named = [name for group in slides for name in listed(group)]
        return self._write(
            lambda writer: upkeep.remove(writer, named, [str(name) for name in listed(patient)])
        )

    def compact(
        self, *, now: bool = False, grace_hours: float = GRACE_HOURS, workers: int | None = None
    ) -> Collected:
        """Even out the shards, and delete what has been unused for the grace period; with `now`, at once."""
        collected = self._write(
            lambda writer: upkeep.compact(writer, 0 if now else grace_hours, self.client, workers)
        )
        if self._fanout and (silent := self._fanout.forget(self.source.snapshot)):
            log.warning(
                "these workers did not answer, and will clear their caches when next used: %s", some(silent)
            )
        if collected.refused:
            raise StorageError(f"{self.url}: {collected}")
        return collected

    def refit(
        self,
        *,
        workers: int | None = None,
        label_column: str | None = None,
        annotations: Location | None = None,
        progress: bool = True,
    ) -> Self:
        """Fit the hash again on all slides and publish the new codes at once."""
        options = self.storage_options
        self._write(
            lambda w: upkeep.refit(w, self.client, workers, label_column, annotations, options, progress)
        )
        return self

    def verify(self) -> list[str]:
        """One line for each missing or altered object. An empty list means a sound store."""
        return find_damage(self._objects)

    @property
    def source(self) -> Version:
        """The version of the store that a search would read now."""
        return self._current()

    def _read[T](self, read: Callable[[Version], T]) -> T:
        """Read the pinned version, or the newest if the pinned one has been collected."""
        while True:
            source = self.source
            with suppress(OutdatedError), reading_version(self._objects, source.snapshot.manifest.version):
                return read(source)
            self.refresh()

    def _write[T](self, write: Callable[[Writer], T]) -> T:
        try:
            return write(Writer(self._objects, self.source.snapshot.pages.through(self._objects)))
        finally:
            self.refresh()


open = Archive


def verify(
    store: Location,
    *,
    storage_options: StorageOptions | None = None,
    store_options: StorageOptions | None = None,
) -> list[str]:
    """As `Archive.verify`, for a store that may be too damaged to open."""
    return find_damage(store_objects(store, storage_options, store_options))


def store_objects(store: Location, shared: StorageOptions | None, own: StorageOptions | None) -> Objects:
    return Objects(store, shared if own is None else own)


def listed(one_or_many: Location | Iterable[Location]) -> list[Location]:
    return [one_or_many] if isinstance(one_or_many, str | PathLike) else list(one_or_many)
