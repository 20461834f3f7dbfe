"""Building an archive from slides."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from wsidask.archive.archive import Archive, listed, store_objects
from wsidask.archive.building.index_run import IndexRun, Outcome
from wsidask.archive.building.upkeep import carry_out
from wsidask.archive.building.workers import task_queue
from wsidask.catalogue.decision import Decision, Findings, decide
from wsidask.catalogue.entry import Entry
from wsidask.encoding import Model, recipe_defaults
from wsidask.errors import InputError, NotASlideError, WsidaskError
from wsidask.ingest.encode import Encoded
from wsidask.ingest.plan import Intake, Plan, jobs_of, plan
from wsidask.ingest.proofs import Proofs
from wsidask.ingest.read import Reading
from wsidask.ingest.refit import Fitter
from wsidask.ingest.supervision import Supervision
from wsidask.ingest.table import open_table
from wsidask.progress import log
from wsidask.recipe import Recipe, Scales, check_mpp, choose_recipe
from wsidask.slides import SLIDE_SUFFIXES, Listing, SlideFile, discover, open_slide, report_unused_mpp
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.store.garbage import collect
from wsidask.store.manifest import OutdatedError
from wsidask.store.models import read_model
from wsidask.store.writer import Change, Writer

if TYPE_CHECKING:
    from distributed import Client
    from pandas import DataFrame

ONE_SCALE = "imported features have one scale, so they cannot share a store with others"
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


def index(
    sources: Location | Iterable[Location], store: Location, **options: Unpack[IndexOptions]
) -> Archive:
    """Index the slides in files, folders, globs or tables of URLs. Only what the store lacks is read."""
    return Run(store, options).take_in(listed(sources))


def _refuse_stranger(file: SlideFile, options: StorageOptions | None) -> None:
    """One file that is no slide at all is a slip of the hand, and not a failure to record."""
    try:
        with open_slide(file, options):
            pass
    except NotASlideError as error:
        raise NotASlideError(f"{file.url}: {error}") from None
    except WsidaskError:
        pass


class Run:
    """One run over slides. A subclass reads other files."""

    suffixes: Set[str] = SLIDE_SUFFIXES

    def __init__(self, store: Location, options: IndexOptions) -> None:
        if unknown := options.keys() - IndexOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        check_mpp(options.get("mpp"))
        self.options, self.storage = options, options.get("storage_options")
        self.writer = Writer(store_objects(store, self.storage, options.get("store_options")))
        self.outcomes: dict[str, Outcome] = {}
        """Of the slides that were read, by id."""
        self.standing: dict[str, Outcome] = {}
        """Of the listed slides that were in the archive already."""
        self.withheld: set[str] = set()
        """The URLs of files that turned out, once read, to have been removed."""
        self.run = IndexRun()
        self.settings: dict[str, str] = {}
        """What a new store's model records besides its encoder's own settings."""

    def has_other_work(self) -> bool:
        """Whether the run has something to do even without sources."""
        return bool(self.options.get("add_scale"))

    def reader(self, sources: Sequence[str], files: Sequence[SlideFile]) -> Callable[..., Reading]:
        """How each file is read. Options that cannot work are refused now, before anything is written."""
        recipe, _ = self.model()
        if len(recipe.scales) > 1 and any(entry.imported for entry in self.writer.entries.values()):
            raise InputError(ONE_SCALE)
        if files and list(sources) == [files[0].url] and not self.writer.catalogue.at(sources[0]):
            _refuse_stranger(files[0], self.storage)
        return Reading

    def finish(self) -> None:
        """What follows once every file is in."""

    def take_in(self, sources: Sequence[Location]) -> Archive:
        options, writer = self.options, self.writer
        if not sources and not (writer.manifest.fit and self.has_other_work()):
            raise InputError("name at least one slide, folder, glob or table to index")
        table = open_table(
            options.get("metadata"),
            self.storage,
            options.get("key_column"),
            options.get("patient_column"),
            options.get("columns"),
        )
        urls = [public_url(source) for source in sources]
        files = discover(sources, self.storage, self.suffixes) if sources else Listing([], {})
        read = self.reader(urls, files)
        intake = Intake(
            urls, files, self.storage, table, options.get("mpp"), bool(options.get("restore")), read
        )
        self.run.passed_over = files.passed_over
        self._index(intake)
        objects = writer.objects
        del writer, self.writer  # The archive is about to read a catalogue of its own.
        archive = Archive(
            objects.address,
            client=options.get("client"),
            scheduler=options.get("scheduler"),
            storage_options=self.storage,
            store_options=objects.options,
        )
        archive.last_run = self.run
        return archive

    def _index(self, intake: Intake) -> None:
        writer, before = self.writer, self.writer.manifest
        for restarts in range(_MOST_RESTARTS + 1):
            try:
                decision = self._carry_out(
                    plan(writer.catalogue, intake, Proofs(writer, intake.read)), intake
                )
                break
            except OutdatedError as error:
                if restarts == _MOST_RESTARTS:
                    raise
                log.info("starting over with what is left: %s", error)
                writer.refresh()
        self.finish()
        if writer.manifest != before and (collected := collect(writer)).refused:
            log.warning("%s", collected)
        if intake.mpp:
            slides = (entry for file in intake.files for entry in writer.catalogue.at(file.url))
            report_unused_mpp(intake.mpp, {entry.slide_id: entry.mpp for entry in slides})
        self.run.conclude(decision, self.outcomes, self.standing, self.withheld, writer.catalogue)

    def model(self) -> tuple[Recipe, Model]:
        """The recipe that the store is to have, and its main scale's model, fitted or not."""
        manifest, options = self.writer.manifest, self.options
        if manifest.recipe and not manifest.fit:
            raise InputError(f"{self.writer.objects.url} holds bare codes; index slides into another store")
        asked: dict[str, Any] = {name: options.get(name) for name in _RECIPE_OPTIONS}
        if manifest.recipe is None and asked["encoder"]:
            asked |= {name: asked[name] or value for name, value in recipe_defaults(asked["encoder"]).items()}
        recipe = choose_recipe(manifest.recipe, **asked)
        if manifest.fit:
            return recipe, read_model(self.writer.objects, manifest)
        return recipe, Model.create(recipe.at(0)).noting(self.settings)

    def _carry_out(self, planned: Plan, intake: Intake) -> Decision:
        options, writer = self.options, self.writer
        adding = writer.manifest.fit and (options.get("add_scale") or writer.manifest.unfinished_scales)
        unfitted = writer.manifest.fit is None
        if not adding and not jobs_of(planned.decision, intake, everything=unfitted):
            return self._amend(planned)
        recipe, model = self.model()
        keep = bool(options.get("keep_features")) or writer.manifest.keep_features
        entries = chain(writer.entries.values(), planned.decision.put, planned.decision.coming.values())
        supervision = Supervision.gather(
            model, entries, options.get("label_column"), options.get("annotations"), self.storage
        )
        with task_queue(options.get("client"), options.get("scheduler"), options.get("workers")) as tasks:
            decision = self._amend(planned)
            jobs = jobs_of(decision, intake, everything=unfitted)
            fitter = Fitter(writer, tasks, supervision, self.storage, keep, options.get("progress", True))
            admitted: dict[tuple[str, int], Entry | None] = {}
            admit = partial(self._admit, decision, intake.restore, admitted)
            for entry in fitter.index(recipe, model, jobs, admit, fill_scales=bool(adding)):
                if outcome := admitted.pop((entry.url, entry.scene), entry):
                    self.outcomes[outcome.slide_id] = Outcome.of(outcome)
                else:
                    self.withheld.add(entry.url)
        if intake.table and any(outcome.one_of_several for outcome in self.outcomes.values()):
            # Only now are there scenes for rows to name.
            left = carry_out(writer, replace(planned.findings, gone=())).leftovers
            return replace(decision, leftovers=left)
        return decision

    def _amend(self, planned: Plan) -> Decision:
        """Commit all that needs no slide read: moves, metadata and restorations."""
        writer, decision, seen = self.writer, planned.decision, self.writer.manifest

        def amend() -> Change:
            nonlocal decision, seen
            if writer.manifest != seen:
                decision, seen = decide(writer.catalogue, planned.findings), writer.manifest
            keep = self.options.get("keep_features") and seen.fit and not seen.keep_features
            return Change.of(decision, keep_features=True) if keep else Change.of(decision)

        writer.commit(amend)
        self.run.relinked += [entry.slide_id for entry in decision.whereabouts.relinked]
        slides = (e for filed in decision.files() if filed.url not in decision.coming for e in filed.slides)
        self.standing = {entry.slide_id: Outcome.of(entry) for entry in slides}
        return decision

    def _admit(
        self,
        planned: Decision,
        restore: bool,
        admitted: dict[tuple[str, int], Entry | None],
        done: Sequence[Encoded],
    ) -> Change:
        """`admitted` gets each slide as it went in, by URL and scene, or None if it was kept out."""
        read = [entry for encoded in done for entry in encoded.entries]
        decision = decide(
            self.writer.catalogue, Findings(read=read, expected=planned.coming, restore=restore)
        )
        admitted.update({(entry.url, entry.scene): None for entry in read})
        admitted.update({(entry.url, entry.scene): entry for entry in decision.admitted})
        return Change.of(decision, [ref for encoded in done for ref in encoded.segments])
