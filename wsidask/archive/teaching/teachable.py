"""The methods of an archive that deal in concepts."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from wsidask.archive.concept import Concept, as_concept
from wsidask.archive.hits import Hits
from wsidask.archive.options import Search
from wsidask.archive.teaching.concept_fits import apply_concept, learn_concept
from wsidask.archive.teaching.concept_search import suggest_tiles
from wsidask.archive.teaching.marks import Examples, as_list
from wsidask.archive.teaching.measures import Measures, measure
from wsidask.archive.version import Version
from wsidask.storage import Location, StorageOptions
from wsidask.tables import Where


class Teachable(ABC):
    """A part of `Archive`. Wherever it takes a concept, the name of its file will do."""

    def learn(
        self,
        like: Examples = (),
        unlike: Examples = (),
        *,
        name: str = "",
        label: str | None = None,
        concept: Concept | Location | None = None,
        out: Location | None = None,
        mpp: float | None = None,
        tile_mpp: float | None = None,
    ) -> Concept:
        """Learn a kind of tissue from examples of it, and if possible from examples of other tissue.

        An example is a hit, a `Region`, a picture, an RGB array, a `CodeMatrix`, an annotation file that is
        named like its slide, or a folder of pictures or of such files. With a `label`, the annotations of
        that class among `like` are like, and those of other classes unlike.
        The examples of an earlier `concept` are kept. `mpp` is the resolution of pictures that state none,
        and `tile_mpp` the store's scale to learn at. `out` is a file to save the concept in.
        """
        marks = as_list(like), as_list(unlike)
        earlier = None if concept is None else as_concept(concept, self.storage_options)
        learned = self._read(
            lambda source: learn_concept(
                source, *marks, name=name, label=label, earlier=earlier, mpp=mpp, tile_mpp=tile_mpp
            )
        )
        if out is not None:
            learned.save(out, self.storage_options)
        return learned

    def relearn(self, concept: Concept | Location, *, tile_mpp: float | None = None) -> Concept:
        """The concept as this archive uses it: itself, or learned again if the codes are not the same.

        Every use of a concept does this first. Saving the result spares that work after a refit.
        """
        given = as_concept(concept, self.storage_options)
        return self._read(lambda source: apply_concept(source, given, tile_mpp).concept)

    def suggest(self, concept: Concept | Location, k: int = 20, *, where: Where | None = None) -> Hits:
        """The `k` tiles that are most worth marking next: uncertain, varied, and from many patients."""
        given = as_concept(concept, self.storage_options)
        return self._read(lambda source: suggest_tiles(source, given, Search(k=k, where=where)))

    def measure(
        self, concept: Concept | Location, *, where: Where | None = None, by: str = "slide"
    ) -> Measures:
        """A concept's area, its share of the tissue and its best place, `by` "slide" or "patient"."""
        given = as_concept(concept, self.storage_options)
        return self._read(lambda source: measure(source, given, where, by))

    @property
    @abstractmethod
    def storage_options(self) -> StorageOptions | None: ...

    @abstractmethod
    def _read[T](self, read: Callable[[Version], T]) -> T: ...
