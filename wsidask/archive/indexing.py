"""Building an archive from slides, or from features that were made elsewhere."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.structs import replace

from wsidask.archive.archive import Archive, listed, store_objects
from wsidask.archive.workers import task_queue
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import Descriptions, MetadataSource
from wsidask.catalogue.names import assign_ids
from wsidask.encoding import Model
from wsidask.errors import InputError, NotASlideError, WsidaskError
from wsidask.ingest.encode import Encoded
from wsidask.ingest.feature_files import Importing, first_kind
from wsidask.ingest.plan import Intake, Plan, plan
from wsidask.ingest.read import Reading
from wsidask.ingest.refit import Fitter
from wsidask.ingest.supervision import Supervision
from wsidask.progress import counted, log, some
from wsidask.recipe import Recipe, Scales, check_mpp, choose_recipe
from wsidask.slides import SLIDE_SUFFIXES, SlideFile, discover, open_slide
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.store.garbage import collect
from wsidask.store.manifest import OutdatedError
from wsidask.store.models import read_model
from wsidask.store.writer import Change, Writer
from wsidask.tables import FEATURE_SUFFIXES

if TYPE_CHECKING:
    from distributed import Client
    from pandas import DataFrame

_MOST_RESTARTS = 20
_RECIPE_OPTIONS = ("preset", "tile_px", "tile_mpp", "add_scale", "mask", "encoder", "hasher", "bits")


class IndexOptions(TypedDict, total=False):
    metadata: Location | DataFrame | None
    key_column: str | None
    patient_column: str | None
    columns: Sequence[str] | None
    mpp: float | None
    mask: str | None
    tile_px: int | None
    tile_mpp: Scales | None
    add_scale: Scales | None
    encoder: str | None
    hasher: str | None
    bits: int | None
    preset: str | None
    label_column: str | None
    annotations: Location | None
    keep_features: bool
    restore: bool
    workers: int | None
    scheduler: str | None
    client: Client | None
    storage_options: StorageOptions | None
    store_options: StorageOptions | None
    progress: bool


@dataclass
class IndexRun:
    """What one run did, by slide id."""

    indexed: list[str] = field(default_factory=list)
    """Read in this run, and now indexed or partial."""
    empty: list[str] = field(default_factory=list)
    tiles: int = 0
    unchanged: int = 0
    relinked: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """With the reason. It includes slides that failed for good in an earlier run."""
    vanished: list[str] = field(default_factory=list)
    withheld: int = 0
    """Files that were passed over because they, or their patients, were removed."""
    unmatched_rows: list[str] = field(default_factory=list)
    unmatched_slides: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        others = {
            "empty": len(self.empty),
            "unchanged": self.unchanged,
            "relinked": len(self.relinked),
            "failed": len(self.failed),
            "vanished": len(self.vanished),
            "kept out as removed": self.withheld,
        }
        rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
        return f"{counted(len(self.indexed), 'slide')} indexed ({counted(self.tiles, 'tissue tile')}){rest}"


def index(
    sources: Location | Iterable[Location], store: Location, **options: Unpack[IndexOptions]
) -> Archive:
    """Index the slides in files, folders, globs or tables of URLs. Only what the store lacks is read."""
    return _Run(store, options).take_in(listed(sources), Reading)


def import_features(
    sources: Location | Iterable[Location], store: Location, **options: Unpack[IndexOptions]
) -> Archive:
    """Index the HDF5 feature files of CLAM or TRIDENT, with no pixel read.

    Image queries work only if `encoder`, `tile_px` and `tile_mpp` say how the features were made.
    """
    run = _Run(store, options)
    if run.writer.manifest.recipe is None:
        if options.get("encoder") not in (None, "imported") and not options.get("tile_mpp"):
            raise InputError("with --encoder, say at what resolution the features were made with --tile-mpp")
        options["encoder"] = options.get("encoder") or "imported"
    return run.take_in(listed(sources), Importing)


def _refuse_stranger(file: SlideFile, options: StorageOptions | None) -> None:
    """One file that is no slide at all is a slip of the hand, and not a failure to record."""
    try:
        with open_slide(file, options):
            pass
    except NotASlideError as error:
        raise NotASlideError(f"{file.url}: {error}") from None
    except WsidaskError:
        pass


def _copies(entries: Collection[Entry], read: Iterable[Entry]) -> list[str]:
    counts = Counter(entry.content for entry in entries)
    repeated = {entry.content for entry in read if entry.content and counts[entry.content] > 1}
    return sorted(entry.slide_id for entry in entries if entry.content in repeated)


class _Run:
    def __init__(self, store: Location, options: IndexOptions) -> None:
        if unknown := options.keys() - IndexOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        check_mpp(options.get("mpp"))
        self.options, self.storage = options, options.get("storage_options")
        self.writer = Writer(store_objects(store, self.storage, options.get("store_options")))
        self.outcomes: dict[str, Entry] = {}
        self.run = IndexRun()
        self.kind: dict[str, str] = {}
        """What pins imported features."""

    def take_in(self, sources: Sequence[Location], reading: type[Reading]) -> Archive:
        options, writer = self.options, self.writer
        (recipe, model), fit, importing = self._model(), writer.manifest.fit, reading is Importing
        if importing and not fit and model.learns_from_tiles:
            raise InputError(
                f"--encoder {model.recipe.encoder} learns from pixels, so it made no such features"
            )
        if len(recipe.scales) > 1 and (importing or any(entry.imported for entry in writer.entries.values())):
            raise InputError("imported features have one scale, so they cannot share a store with others")
        if not sources and not (fit and options.get("add_scale")):
            raise InputError("name at least one slide, folder, glob or table to index")
        table = MetadataSource(
            options.get("metadata"),
            self.storage,
            options.get("key_column"),
            options.get("patient_column"),
            options.get("columns"),
        )
        urls = [public_url(source) for source in sources]
        suffixes = set(FEATURE_SUFFIXES) if importing else SLIDE_SUFFIXES
        files = discover(sources, self.storage, suffixes) if sources else []
        if importing:
            self.kind = fit.settings if fit else first_kind(files, self.storage)
        read = partial(Importing, kind=self.kind) if importing else reading
        intake = Intake(
            urls, files, self.storage, table, options.get("mpp"), bool(options.get("restore")), read
        )
        if not importing and files and urls == [files[0].url] and urls[0] not in writer.urls:
            _refuse_stranger(files[0], self.storage)
        before = writer.manifest
        for restarts in range(_MOST_RESTARTS + 1):
            try:
                planned = plan(writer, intake)
                self._carry_out(planned)
                break
            except OutdatedError as error:
                if restarts == _MOST_RESTARTS:
                    raise
                log.info("starting over with what is left: %s", error)
                writer.refresh()
        if writer.manifest != before:
            collect(writer)
        archive = Archive(
            writer.objects.address,
            client=options.get("client"),
            scheduler=options.get("scheduler"),
            storage_options=self.storage,
            store_options=writer.objects.options,
        )
        archive.last_run = self._report(planned)
        return archive

    def _model(self) -> tuple[Recipe, Model]:
        """The recipe that the store is to have, and its main scale's model, fitted or not."""
        manifest, options = self.writer.manifest, self.options
        if manifest.recipe and not manifest.fit:
            raise InputError(f"{self.writer.objects.url} holds bare codes; index slides into another store")
        asked: dict[str, Any] = {name: options.get(name) for name in _RECIPE_OPTIONS}
        recipe = choose_recipe(manifest.recipe, **asked)
        if manifest.fit:
            return recipe, read_model(self.writer.objects, manifest)
        return recipe, Model.create(recipe.at(0)).noting(self.kind)

    def _carry_out(self, planned: Plan) -> None:
        options, writer = self.options, self.writer
        adding = writer.manifest.fit and (options.get("add_scale") or writer.manifest.unfinished_scales)
        if not planned.jobs and not adding:
            self._amend(planned)
            return
        recipe, model = self._model()
        keep = bool(options.get("keep_features")) or writer.manifest.keep_features
        entries = [
            *map(planned.descriptions.apply, writer.entries.values()),
            *(job.entry for job in planned.jobs),
        ]
        supervision = Supervision.gather(
            model, entries, options.get("label_column"), options.get("annotations"), self.storage
        )
        with task_queue(options.get("client"), options.get("scheduler"), options.get("workers")) as tasks:
            self._amend(planned)
            fitter = Fitter(writer, tasks, supervision, self.storage, keep, options.get("progress", True))
            admit = partial(_admit, writer, planned.descriptions)
            for entry in fitter.index(recipe, model, planned.jobs, admit, fill_scales=bool(adding)):
                self.outcomes[entry.url] = entry

    def _amend(self, planned: Plan) -> None:
        """Commit all that needs no slide read: moves, metadata and restorations."""
        writer = self.writer

        def amend() -> Change:
            amended, erase = planned.descriptions.amended(writer), set()
            # Another writer may have given one of this run's new ids to a different slide.
            put = {name: entry for name, entry in amended.items() if name not in planned.new_ids}
            for old, file, double in planned.moves:
                current = put.get(old.slide_id) or writer.entries.get(old.slide_id)
                if current and current.url == old.url and writer.entry_at(file.url) == double:
                    put[old.slide_id] = replace(current.absorbing(double), url=file.url, stamp=file.stamp)
                    erase |= {double.slide_id} if double else set()
            keep = (
                self.options.get("keep_features")
                and writer.manifest.fit
                and not writer.manifest.keep_features
            )
            return Change(
                put=[*put.values(), *(e for e in planned.barred if e.slide_id not in writer.entries)],
                erase=erase,
                removals=writer.removals.without(planned.restored) if planned.restored else None,
                fields={"keep_features": True} if keep else {},
            )

        writer.commit(amend, restore=bool(self.options.get("restore")))
        self.run.relinked += [move.entry.slide_id for move in planned.moves]

    def _report(self, planned: Plan) -> IndexRun:
        run, matches = self.run, planned.descriptions.matches
        standing = [entry for entry in planned.unchanged if entry.url not in self.outcomes]
        for entry in self.outcomes.values():
            if entry.state != "failed":
                (run.indexed if entry.coded else run.empty).append(
                    self.writer.urls.get(entry.url, entry.slide_id)
                )
                run.tiles += entry.tiles
        run.failed = {
            e.slide_id: e.reason for e in (*self.outcomes.values(), *standing) if e.state == "failed"
        }
        relinked = set(run.relinked)
        run.unchanged = sum(entry.state != "failed" and entry.slide_id not in relinked for entry in standing)
        run.vanished, run.withheld = planned.vanished, planned.withheld
        if matches:
            run.unmatched_rows, run.unmatched_slides = matches.unmatched_rows, matches.unmatched_slides
        planned.descriptions.report()
        for slide_id, reason in sorted(run.failed.items())[:20]:
            log.warning("%s failed: %s", slide_id, reason)
        if partly := sorted(e.slide_id for e in self.outcomes.values() if e.state == "partial"):
            log.warning("slides that were read only in part, as `wsidask slides` explains: %s", some(partly))
        if off := sorted(e.slide_id for e in self.outcomes.values() if e.coded and not e.key):
            log.warning(
                "slides too coarse or small for the main scale, which have only others: %s", some(off)
            )
        if run.empty:
            log.warning("slides with no tile of tissue: %s", some(run.empty))
        if copies := _copies(self.writer.entries.values(), self.outcomes.values()):
            log.warning("slides whose files are identical to another's: %s", some(copies))
        if run.vanished:
            log.warning("slides whose files have vanished, and which stay searchable: %s", some(run.vanished))
        log.info("%s", run)
        return run


def _admit(writer: Writer, descriptions: Descriptions, done: Sequence[Encoded]) -> Change:
    """Fit finished slides into the catalogue as it is now, which other writers may have changed."""
    put: dict[str, Entry] = {}
    for entry in (entry for encoded in done for entry in encoded.entries if not entry.scene):
        if entry.scenes > 1 and entry.coded:
            entry = replace(
                entry, state="partial", reason=f"only the largest of its {entry.scenes} scans was read"
            )
        current = writer.entry_at(entry.url)
        if current:
            if current.coded and _passing(entry, current):
                continue
            new = entry.inheriting(current)
        elif entry.url in writer.removals or entry.content in writer.removals:
            continue
        elif entry.slide_id in writer.entries or entry.slide_id in put:
            others = [*writer.entries.values(), *put.values()]
            new = replace(entry, slide_id=assign_ids([entry.url], others)[entry.url])
        else:
            new = entry
        if (new := descriptions.apply(new, entry.slide_id)) != current:
            put[new.slide_id] = new
    return Change(put=list(put.values()), add=[ref for encoded in done for ref in encoded.segments])


def _passing(entry: Entry, current: Entry) -> bool:
    """Whether a failure says nothing against the codes that the slide already has."""
    return (
        entry.state == "failed"
        and not entry.settled_by
        and (entry.stamp == current.stamp or not entry.width_px)
    )
