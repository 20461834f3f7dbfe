"""Fitting a store's model, and changing every code to a new fit in one commit."""

from collections.abc import Sequence
from dataclasses import dataclass

from wsidask.catalogue.entry import Entry
from wsidask.cluster.tasks import Tasks
from wsidask.encoding import Model
from wsidask.errors import InputError, SlideError
from wsidask.ingest.encode import Job
from wsidask.ingest.feature_files import Importing
from wsidask.ingest.fit import Fitted, fit
from wsidask.ingest.read import Reading, Resolution
from wsidask.ingest.run import Encoding, tidy
from wsidask.ingest.supervision import Supervision
from wsidask.progress import counted, log
from wsidask.slides import stat
from wsidask.storage import StorageOptions
from wsidask.store.manifest import Fit, OutdatedError, SegmentRef
from wsidask.store.models import write_model
from wsidask.store.writer import Change, Writer


@dataclass(frozen=True, repr=False)
class Fitter:
    writer: Writer
    tasks: Tasks
    supervision: Supervision
    options: StorageOptions | None
    keep_features: bool
    progress: bool

    def prepare(self, model: Model, coming: Sequence[Job]) -> Encoding:
        """Get ready to index more slides: fit a new store, or a provisional one that they double."""
        stored = self.writer.manifest.fit
        if stored is None or stored.provisional:
            renewed = {job.entry.slide_id for job in coming}
            jobs = [*(self._job(e) for e in self._coded() if e.slide_id not in renewed), *coming]
            least = 2 * stored.slides if stored else 1
            if len(jobs) >= least and self.supervision.lacks_annotations:
                log.warning("the provisional hash stays, since fitting it again needs its --annotations")
            elif len(jobs) >= least and (fitted := self._fit(model, jobs)).slides >= least:
                model = self._adopt(fitted.model, fitted.slides, stored)
        return self._encoding(model, self.writer.manifest.fit)

    def refit(self, model: Model) -> None:
        stored = self.writer.manifest.fit
        if not (coded := self._coded()):
            raise InputError("there is no slide with codes to fit the hash on")
        if self.supervision.lacks_annotations:
            raise InputError("this store's hash learned from annotations; give them again with --annotations")
        fitted = self._fit(model, [self._job(entry) for entry in coded])
        if not fitted.slides:
            raise SlideError(f"nothing was refitted, because no slide could be sampled; {fitted.fault}")
        self._adopt(fitted.model, fitted.slides, stored)

    def _fit(self, model: Model, jobs: Sequence[Job]) -> Fitted:
        if fresh := self.writer.manifest.fit is None:
            self.writer.initialise()  # A store that cannot be written should say so before the long wait.
            log.info("fitting the hash on a sample of %s", counted(len(jobs), "slide"))
        model, labels = model.noting(self.supervision.settings), self.supervision.labels
        return fit(self.tasks, self.writer.objects, model, jobs, labels, fresh=fresh)

    def _adopt(self, fitted: Model, seen: int, replaced: Fit | None) -> Model:
        """Code every slide again, and publish all in one commit."""
        writer = self.writer
        writer.refresh()
        new = write_model(writer.objects, writer.manifest.version, fitted, seen)
        encoding = self._encoding(fitted, new)
        recoded: dict[int, Entry] = {}
        segments: list[SegmentRef] = []

        def switch() -> Change:
            if writer.manifest.fit != replaced:
                raise OutdatedError("another writer has fitted the hash at the same time; try again")
            if any(entry.key not in recoded for entry in self._coded()):
                return Change()
            return Change(
                put=[recoded[entry.key].inheriting(entry) for entry in self._coded()],
                add=segments,
                retire=frozenset(writer.manifest.segments),
                fields={"fit": new, "recipe": fitted.recipe, "keep_features": self.keep_features},
            )

        while not writer.commit(switch).fields:
            left = {entry.slide_id: entry for entry in self._coded() if entry.key not in recoded}
            for done in encoding.rounds([self._job(entry) for entry in left.values()], "hashing again"):
                for entries, segment in done:
                    for entry in entries:
                        if entry.state == "failed":
                            raise SlideError(
                                f"nothing was refitted, because of {entry.slide_id}: {entry.reason}"
                            )
                        recoded[left[entry.slide_id].key] = entry
                    segments += [segment] if segment else []
        tidy(encoding)
        return fitted

    def _encoding(self, model: Model, fit: Fit | None) -> Encoding:
        keep = self.keep_features or bool(fit and fit.provisional)
        return Encoding(self.writer, self.tasks, model, keep, self.progress)

    def _coded(self) -> list[Entry]:
        return [entry for _, entry in sorted(self.writer.entries.items()) if entry.key]

    def _job(self, entry: Entry) -> Job:
        if entry.features:
            return Job(entry, None)
        reading = Importing if entry.imported else Reading
        return Job(entry, reading(stat(entry.url, self.options), Resolution(entry.mpp), self.options))
