"""A store's models over its life: the first fit, later fits that change every code, and new scales."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from msgspec import structs

from wsidask.catalogue.entry import Coding, Entry
from wsidask.encoding import Model
from wsidask.errors import InputError, SlideError
from wsidask.ingest.encode import Encoded, Models
from wsidask.ingest.fit import FEWEST_TILES, Fitted, Fitting
from wsidask.ingest.jobs import Job
from wsidask.ingest.run import Admit, Encoding, ingest
from wsidask.ingest.supervision import Supervision
from wsidask.ingest.tasks import Tasks
from wsidask.progress import counted, log
from wsidask.recipe import Recipe
from wsidask.slides import stat
from wsidask.storage import StorageOptions
from wsidask.store.manifest import Fit, OutdatedError, SegmentRef
from wsidask.store.models import read_model, write_model
from wsidask.store.writer import Change, Writer

_NEEDS_ANNOTATIONS = "this store's hash learned from annotations; give them again with --annotations"


@dataclass(frozen=True, repr=False)
class Fitter:
    writer: Writer
    tasks: Tasks
    supervision: Supervision
    options: StorageOptions | None
    keep_features: bool
    progress: bool

    def index(
        self, recipe: Recipe, model: Model, jobs: Sequence[Job], admit: Admit, *, fill_scales: bool
    ) -> Iterator[Entry]:
        """Index files, with whatever fitting is due, and yield each slide's outcome once it is committed.

        `model` is the main scale's, or an unfitted one. With `fill_scales`, the slides in the store then get
        the recipe's scales that they lack.
        """
        if 0 < len(self.writer.manifest.fits) < len(recipe.scales):
            self._begin_scales(recipe)
        if jobs:
            yield from ingest(self._prepare(recipe, model, jobs), jobs, admit)
        if fill_scales:
            yield from self._finish_scales()
        self._catch_up()

    def _prepare(self, recipe: Recipe, model: Model, coming: Sequence[Job]) -> Encoding:
        """Fit a new store, or a provisional one that the coming slides double."""
        fits, scales = self.writer.manifest.fits, range(len(recipe.scales))
        if not fits:
            self.writer.initialise()  # A store that cannot be written should say so before the long wait.
            unfitted = {scale: replace(model, recipe=recipe.at(scale)) for scale in scales}
            if not (fitted := self._fit(unfitted, coming, fresh=True)[0]):
                return self._encoding(unfitted, {})  # No slide can be read, and the run will say why.
            self._switch(recipe, _completed(fitted, recipe, scales))
        elif all(fit.provisional for fit in fits):
            renewed = {job.entry.slide_id for job in coming}
            stored = [Job(entry, None) for entry in self._coded(scales) if entry.slide_id not in renewed]
            self._refit_if_doubled(scales, [*stored, *coming])
        return self._stored_encoding(range(len(self.writer.manifest.fits)))

    def _catch_up(self) -> None:
        """Fit any one scale again whose slides have doubled, as happens when few of the first had it."""
        for scale, fit in enumerate(self.writer.manifest.fits):
            coded = self._coded([scale]) if fit.provisional else []
            if sum(entry.coding(scale).tiles for entry in coded) >= FEWEST_TILES:
                self._refit_if_doubled([scale], [Job(entry, None) for entry in coded])

    def refit(self) -> None:
        """Fit every scale on the whole archive."""
        recipe, scales = self._recipe, range(len(self._recipe.scales))
        if not (coded := self._coded(scales)):
            raise InputError("there is no slide with codes to fit the hash on")
        if self.supervision.lacks_annotations:
            raise InputError(_NEEDS_ANNOTATIONS)
        unkept = (e.url for e in coded if any(coding.key and not coding.features for coding in e.codings))
        with ThreadPoolExecutor(16) as pool:  # A missing file should stop it now, and not hours from now.
            list(pool.map(partial(stat, options=self.options), unkept))
        fitted, fault = self._fit(self._models(scales), [Job(entry, None) for entry in coded])
        if not fitted:
            raise SlideError(f"nothing was refitted, because no slide could be sampled; {fault}")
        self._switch(recipe, _completed(fitted, recipe, scales))

    def _begin_scales(self, recipe: Recipe) -> None:
        """Fit and record the scales that this recipe has beyond the store's. Searches do not see them yet."""
        writer, before = self.writer, self.writer.manifest
        added = range(len(before.fits), len(recipe.scales))
        if self.supervision.lacks_annotations:
            raise InputError(_NEEDS_ANNOTATIONS)
        stored = self._models(range(added.start))
        jobs = [Job(entry, None) for entry in self._lacking(added.start)]
        fitted = self._fit({scale: replace(stored[0], recipe=recipe.at(scale)) for scale in added}, jobs)[0]
        lenders = {scale: Fitted(model, 0) for scale, model in stored.items()}
        fits = self._write(_completed(lenders | fitted, recipe, added))

        def begin() -> Change:
            self._require(before.fits)
            unfinished = (*writer.manifest.unfinished_scales, *added)
            others = (*before.other_fits, *fits.values())
            return Change(fields={"recipe": recipe, "other_fits": others, "unfinished_scales": unfinished})

        writer.commit(begin)

    def _finish_scales(self) -> Iterator[Entry]:
        """Read each slide at the scales that it lacks, committing as it goes, and yield the outcomes."""
        writer, scales = self.writer, len(self.writer.manifest.fits)
        lacking = self._lacking(scales - 1)
        for first in sorted({len(entry.codings) for entry in lacking}):
            jobs = [Job(entry, None) for entry in lacking if len(entry.codings) == first]

            def admit(done: Sequence[Encoded], first: int = first) -> Change:
                read = (entry for encoded in done for entry in encoded.entries if entry.state != "failed")
                put = [
                    structs.replace(
                        current, state=new.state, reason=new.reason, other_codings=new.other_codings
                    )
                    for new in read
                    if (current := writer.entries.get(new.slide_id))
                    and (current.digest, current.codings) == (new.digest, new.codings[:first])
                ]
                return Change(put=put, add=[ref for encoded in done for ref in encoded.segments])

            yield from ingest(self._stored_encoding(range(first, scales)), jobs, admit, "adding a scale")

        def finish() -> Change:
            left = tuple(scale for scale in writer.manifest.unfinished_scales if scale >= scales)
            return Change(
                fields={"unfinished_scales": left} if left != writer.manifest.unfinished_scales else {}
            )

        added = writer.manifest.unfinished_scales
        writer.commit(finish)
        for scale in (scale for scale in added if scale < scales):
            tiles = counted(sum(ref.tiles for ref in writer.manifest.segments_at(scale)), "tile")
            log.info("added the scale of %s µm/px, with %s", self._recipe.scales[scale], tiles)

    def _refit_if_doubled(self, scales: Collection[int], jobs: Sequence[Job]) -> None:
        least = max(1, *(2 * self.writer.manifest.fits[scale].slides for scale in scales))
        if len(jobs) >= least and self.supervision.lacks_annotations:
            log.warning("the provisional hash stays, since fitting it again needs its --annotations")
        elif len(jobs) >= least:
            fitted = self._fit(self._models(scales), jobs)[0]
            if any(each.slides >= least for each in fitted.values()):
                self._switch(self._recipe, _completed(fitted, self._recipe, scales))

    def _fit(
        self, models: Models, jobs: Sequence[Job], *, fresh: bool = False
    ) -> tuple[dict[int, Fitted], str]:
        if fresh:
            log.info("fitting the hash on a sample of %s", counted(len(jobs), "slide"))
        noted = {scale: model.noting(self.supervision.settings) for scale, model in models.items()}
        labels = self.supervision.labels
        fitting = Fitting(self.tasks, self.writer.objects, jobs, labels, self.options, self.progress)
        return fitting.fit(noted, fresh=fresh) if jobs else {}, fitting.fault

    def _switch(self, recipe: Recipe, fitted: dict[int, Fitted]) -> None:
        """Code every slide again at these scales, and publish the models and all the codes in one commit."""
        writer, replaced = self.writer, self.writer.manifest.fits
        writer.refresh()
        new = self._write(fitted)
        main, *others = (dict(enumerate(replaced)) | new).values()
        encoding = self._encoding({scale: each.model for scale, each in fitted.items()}, new)
        recoded: dict[int, Coding] = {}  # By the key of the coding that each replaces.
        segments: list[SegmentRef] = []

        def keys(entry: Entry) -> dict[int, int]:
            return {scale: key for scale in new if (key := entry.coding(scale).key)}

        def left() -> list[Entry]:
            return [entry for entry in self._coded(new) if not recoded.keys() >= set(keys(entry).values())]

        def switch() -> Change:
            self._require(replaced)
            if left():
                return Change()
            fields = {"fit": main, "other_fits": tuple(others), "recipe": recipe}
            return Change(
                put=[
                    e.recoded({scale: recoded[key] for scale, key in keys(e).items()})
                    for e in self._coded(new)
                ],
                add=segments,
                retire=frozenset(ref for ref in writer.manifest.segments if ref.scale in new),
                fields=fields | {"keep_features": self.keep_features},
            )

        while not writer.commit(switch).fields:
            old = {entry.slide_id: entry for entry in left()}
            for done in encoding.rounds([Job(entry, None) for entry in old.values()], "hashing again"):
                segments += [ref for encoded in done for ref in encoded.segments]
                for entry in (entry for encoded in done for entry in encoded.entries):
                    if entry.state == "failed":
                        raise SlideError(f"nothing was refitted, because of {entry.slide_id}: {entry.reason}")
                    recoded |= {key: entry.coding(scale) for scale, key in keys(old[entry.slide_id]).items()}
        encoding.merges.tidy()

    @property
    def _recipe(self) -> Recipe:
        assert self.writer.manifest.recipe
        return self.writer.manifest.recipe

    def _require(self, fits: tuple[Fit, ...]) -> None:
        if self.writer.manifest.fits != fits:
            raise OutdatedError("another writer has fitted the hash at the same time; try again")

    def _models(self, scales: Collection[int]) -> Models:
        return {scale: read_model(self.writer.objects, self.writer.manifest, scale) for scale in scales}

    def _write(self, fitted: dict[int, Fitted]) -> dict[int, Fit]:
        """A borrowed model is stored once, with its lender's."""
        written: dict[int, Fit] = {}
        for model, slides in fitted.values():
            if id(model.arrays) not in written:
                version = self.writer.manifest.version
                written[id(model.arrays)] = write_model(self.writer.objects, version, model, slides)
        return {
            scale: structs.replace(written[id(model.arrays)], slides=slides)
            for scale, (model, slides) in fitted.items()
        }

    def _stored_encoding(self, scales: Collection[int]) -> Encoding:
        return self._encoding(self._models(scales), dict(enumerate(self.writer.manifest.fits)))

    def _encoding(self, models: Models, fits: dict[int, Fit]) -> Encoding:
        kept = {scale for scale, fit in fits.items() if self.keep_features or fit.provisional}
        return Encoding(self.writer, self.tasks, models, kept, self.options, self.progress)

    def _coded(self, scales: Collection[int]) -> list[Entry]:
        return self._entries(lambda entry: any(entry.coding(scale).key for scale in scales))

    def _lacking(self, scale: int) -> list[Entry]:
        return self._entries(lambda entry: entry.state != "failed" and len(entry.codings) <= scale)

    def _entries(self, wanted: Callable[[Entry], bool]) -> list[Entry]:
        return sorted(filter(wanted, self.writer.entries.values()), key=attrgetter("slide_id"))


def _completed(fitted: dict[int, Fitted], recipe: Recipe, scales: Collection[int]) -> dict[int, Fitted]:
    """A model for each of the scales. One that could not be fitted borrows that of the nearest that was."""

    def borrowed(scale: int) -> Fitted:
        nearest = min(fitted, key=lambda other: abs(math.log(recipe.scales[other] / recipe.scales[scale])))
        return Fitted(replace(fitted[nearest].model, recipe=recipe.at(scale)), 0)

    return {scale: fitted.get(scale) or borrowed(scale) for scale in scales}
