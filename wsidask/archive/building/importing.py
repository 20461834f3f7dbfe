"""Building an archive from features that were made elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Unpack

from msgspec.structs import replace

from wsidask.archive.archive import Archive, listed
from wsidask.archive.building.index_run import Outcome
from wsidask.archive.building.indexing import ONE_SCALE, IndexOptions, Run
from wsidask.archive.building.workers import task_queue
from wsidask.catalogue.entry import Entry
from wsidask.encoding import Model, recipe_defaults
from wsidask.encoding.registry import find_encoder
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.ingest.feature_files import Importing
from wsidask.ingest.feature_kinds import FeatureKind
from wsidask.ingest.feature_layouts import open_feature_file
from wsidask.ingest.read import Reading
from wsidask.ingest.ties import Tying, pair
from wsidask.progress import counted, log, some
from wsidask.recipe import choose_recipe
from wsidask.slides import SlideFile, discover, stat
from wsidask.storage import Location
from wsidask.store.models import read_model
from wsidask.store.writer import Change
from wsidask.tables import FEATURE_SUFFIXES

_FILES_ASKED = 16
"""How many files a new store learns its kind of features from."""


def import_features(
    sources: Location | Iterable[Location],
    store: Location,
    *,
    slides: Location | Iterable[Location] | None = None,
    **options: Unpack[IndexOptions],
) -> Archive:
    """Index the HDF5 feature files of CLAM, TRIDENT or STAMP, with no pixel read.

    `slides` are files, folders or globs of the slides that the features describe. Each is tied to the feature
    file of its name, so that hits have pictures. They may be given in a later call, with or without sources.
    Image queries need `encoder`: the model that made the features.
    """
    return _Import(store, options, [] if slides is None else listed(slides)).take_in(listed(sources))


class _Import(Run):
    suffixes = frozenset(FEATURE_SUFFIXES)

    def __init__(self, store: Location, options: IndexOptions, slides: Sequence[Location]) -> None:
        super().__init__(store, options)
        encoder = options.get("encoder")
        if encoder and not self.writer.manifest.fit and find_encoder(encoder).learns_from_tiles:
            raise InputError(f"--encoder {encoder} learns from pixels, so it made no such features")
        self.slides = discover(slides, self.storage) if slides else []
        self.former_ties = {e.url: e.slide_url for e in self.writer.entries.values() if e.slide_url}
        self.kind = FeatureKind()

    def has_other_work(self) -> bool:
        return bool(self.slides) or super().has_other_work()

    def reader(self, sources: Sequence[str], files: Sequence[SlideFile]) -> Callable[..., Reading]:
        manifest = self.writer.manifest
        self.kind = (
            FeatureKind.of(read_model(self.writer.objects, manifest))
            if manifest.fit
            else self._new_kind(files)
        )
        if len(self.model()[0].scales) > 1:
            raise InputError(ONE_SCALE)
        return partial(Importing, kind=self.kind)

    def finish(self) -> None:
        imported = [entry for entry in self.writer.entries.values() if entry.imported and entry.cell_px]
        found, ambiguous = pair(imported, self.slides)
        given = {entry.slide_id for entry, _ in found}
        for entry in imported:
            former = self.former_ties.get(entry.url)
            if former and entry.slide_id in self.outcomes and entry.slide_id not in given:
                with suppress(NotFoundError):
                    found.append((entry, stat(former, self.storage)))
        self._tie(
            [
                (e, s)
                for e, s in found
                if e.slide_id in self.outcomes or (e.slide_url, e.slide_size) != (s.url, s.size)
            ]
        )
        self.run.untied |= {
            entry.slide_id: "several slides or feature files have its name" for entry in ambiguous
        }
        self._report([self.writer.entries.get(entry.slide_id, entry) for entry in imported if entry.tiles])

    def _new_kind(self, files: Sequence[SlideFile]) -> FeatureKind:
        """What the options say of the features, then the files, then what their model is meant for."""
        options = self.options
        encoder = options["encoder"] = options.get("encoder") or "imported"
        asked = choose_recipe(None, options.get("preset"), encoder=encoder, tile_mpp=options.get("tile_mpp"))
        kind = FeatureKind(
            None, "", options.get("tile_px"), asked.tile_mpp if options.get("tile_mpp") else None
        )
        lengths: tuple[int, ...] = ()
        if encoder != "imported":
            model = Model.create(replace(asked.at(0), tile_px=options.get("tile_px") or asked.tile_px))
            kind, lengths = kind._replace(model=model.name), model.feature_lengths()
        for stated in islice(self._stated_kinds(files), _FILES_ASKED):
            if not stated.contradiction(kind) and stated.length in (lengths or [stated.length]):
                kind = kind.completed_by(stated)
        if lengths:
            meant = recipe_defaults(encoder)
            kind = kind.completed_by(FeatureKind(lengths[0], "", meant.get("tile_px"), meant.get("tile_mpp")))
            if not kind.patch_mpp:
                raise InputError(
                    "with --encoder, say at what resolution the features were made with --tile-mpp"
                )
        options["tile_px"] = int(kind.patch_px) if kind.patch_px else None
        options["tile_mpp"] = options.get("tile_mpp") or kind.patch_mpp
        self.settings = kind.settings | {"cpu_precision": "float32"}
        return kind.completed_by(FeatureKind(patch_px=asked.tile_px if lengths else None))

    def _stated_kinds(self, files: Sequence[SlideFile]) -> Iterator[FeatureKind]:
        for file in files:
            with suppress(SlideError, NotFoundError), open_feature_file(file.address, self.storage) as opened:
                if opened.count:
                    yield opened.kind

    def _tie(self, pairs: Sequence[tuple[Entry, SlideFile]]) -> None:
        if not pairs:
            return
        options, writer = self.options, self.writer
        with task_queue(options.get("client"), options.get("scheduler"), options.get("workers")) as tasks:
            runs = tasks.map(
                Tying(run, self.kind, options.get("mpp"), self.storage) for run in tasks.split(pairs)
            )
        outcomes = [(entry, tied) for (entry, _), tied in zip(pairs, chain(*runs), strict=True)]

        def change() -> Change:
            """An entry that another writer has changed meanwhile is left to the next run."""
            standing = (tied for entry, tied in outcomes if writer.entries.get(entry.slide_id) == entry)
            return Change(put=[tied for tied in standing if isinstance(tied, Entry)])

        for tied in writer.commit(change).put:
            self.run.tied.append(tied.slide_id)
            if tied.state == "failed":
                self.outcomes[tied.slide_id] = Outcome.of(tied)
        self.run.untied |= {entry.slide_id: why for entry, why in outcomes if isinstance(why, str)}

    def _report(self, imported: Sequence[Entry]) -> None:
        for slide_id, why in sorted(self.run.untied.items())[:20]:
            log.warning("%s was not tied to a slide: %s", slide_id, why)
        if self.run.tied:
            log.info("%s tied to their slides", counted(len(self.run.tied), "feature file"))
        if alone := sorted(entry.slide_id for entry in imported if not entry.slide_url):
            log.warning(
                "features with no slide, whose hits have no pictures until --slides gives one: %s",
                some(alone),
            )
        if microns := sorted(entry.slide_id for entry in imported if entry.in_microns):
            log.warning(
                "features whose places are microns, and not pixels, until --slides or --mpp: %s",
                some(microns),
            )
