"""One version of an archive as users address it: slides by name, by metadata and by their pixels."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from operator import call
from typing import TYPE_CHECKING

import numba
import numpy as np
from numpy.typing import NDArray

from wsidask.archive.columns import SlideColumns
from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.recipe import Recipe
from wsidask.search import Found, Request, search
from wsidask.storage import Location, StorageOptions
from wsidask.store.snapshot import ShardWork, Snapshot
from wsidask.tables import Columns

if TYPE_CHECKING:
    from wsidask.archive.current import Current
    from wsidask.cluster.fanout import Fanout
    from wsidask.slides import Slide, SlideFile

THREADS: int = numba.config.NUMBA_DEFAULT_NUM_THREADS


class Version:
    """One version at one scale: the main one, unless it came from `at`."""

    def __init__(
        self,
        snapshot: Snapshot,
        slide_options: StorageOptions | None,
        fanout: Fanout | None,
        current: Current,
    ) -> None:
        """`current` gives the version that its archive is on now."""
        self._current, self.embeddings = current, current.embeddings
        self.snapshot, self.slide_options, self.fanout = snapshot, slide_options, fanout
        self._stored_recipe = snapshot.manifest.recipe or Recipe()
        unfinished = snapshot.manifest.unfinished_scales
        self.scales = tuple(mpp for n, mpp in enumerate(self._stored_recipe.scales) if n not in unfinished)
        """The µm/px of the scales that can be searched, the main one first."""
        self.recipe = self._stored_recipe.at(snapshot.scale) if snapshot.scale else self._stored_recipe
        self._by_scale = {snapshot.scale: self}

    def at(self, tile_mpp: float | None) -> Version:
        """The same version, with the same slide numbers, at one of its scales. None is the main one."""
        scale = 0 if tile_mpp is None else self._stored_recipe.scale_number(tile_mpp)
        if scale in self.snapshot.manifest.unfinished_scales:
            raise InputError(
                f"the scale of {tile_mpp} µm/px is still being added; if that run was interrupted, "
                f"`wsidask index --add-scale {tile_mpp}` goes on with it"
            )
        if scale not in self._by_scale:
            other = Version(self.snapshot.at(scale), self.slide_options, self.fanout, self._current)
            other._by_scale, self._by_scale[scale] = self._by_scale, other
        return self._by_scale[scale]

    def cell_px(self, entry: Entry) -> float:
        """The side of a grid cell on a slide, in its level-0 pixels."""
        return self.recipe.cell_px(entry.mpp) if self.snapshot.scale and entry.mpp else entry.cell_px

    def over_shards[T](self, work: ShardWork[T], eligible: NDArray[np.bool_]) -> list[T]:
        """The results of a picklable work that meets each shard once: in this process, or on each worker."""
        if self.fanout and self.snapshot.segments:
            return self.fanout.over_shards(self.snapshot, work, eligible)
        return [self.snapshot.over_shards(self.snapshot.segments, work, eligible, THREADS)]

    def search(self, request: Request, eligible: NDArray[np.bool_]) -> Found:
        return search(request, eligible, self.snapshot.tiles, self.over_shards)

    def run[T](self, works: Iterable[Callable[[], T]], told: Callable[[T], None] | None = None) -> list[T]:
        """The results, in order, of picklable works that read or embed pixels: on workers or threads.

        `told` hears of each result as it comes.
        """
        if self.fanout:
            from wsidask.cluster.runner import DaskRunner
            from wsidask.ingest.tasks import Tasks

            with Tasks(DaskRunner(self.fanout.client, priority=1)) as tasks:
                return tasks.map(works, told)
        results = []
        with ThreadPoolExecutor(THREADS) as pool:
            for result in pool.map(call, works):
                results.append(result)
                if told:
                    told(result)
        return results

    def load(self) -> None:
        """Verify this scale's segments and bring them into memory, here or on the workers."""
        if self.fanout:
            self.over_shards(_nothing, self.snapshot.tiles > 0)
        else:
            self.snapshot.load(self.snapshot.segments, THREADS)

    @property
    def columns(self) -> list[str]:
        return self.snapshot.roster.columns

    @cached_property
    def filters(self) -> Columns:
        """The columns of `slides` under the names that it shows, and the patient, which copies share."""
        return SlideColumns(self.snapshot.roster)

    def exact(self, name: Location) -> Entry | None:
        """The slide that has this id or this URL; of a file's scenes, the first. A path is never an id."""
        return next(iter(self.snapshot.names.exact(name)), None)

    def entry(self, name: Location) -> Entry:
        """The slide that a name means; of a file's scenes, the first."""
        return self.snapshot.names.find(name)[0]

    def holding(self, file: SlideFile) -> list[Entry]:
        """The slides whose tissue a file holds, wherever it lies, or for which its features were imported."""
        from wsidask.archive.files import held_by

        tied = [entry for entry in self.snapshot.names.exact(file.url) if entry.slide_url == file.url]
        alike = np.flatnonzero(self.snapshot.roster.sizes == file.size).tolist()
        return tied or held_by(file, [self.snapshot.entries[number] for number in alike], self.slide_options)

    def require(self, entry: Entry) -> Entry:
        """A slide of this version as its archive has it now. It is an error if it has left."""
        now = self._current().snapshot.by_id.get(entry.slide_id)
        if now is None or (now.digest, now.scene) != (entry.digest, entry.scene):
            raise NotFoundError("that slide is no longer in the archive; search again")
        return now

    def number(self, entry: Entry) -> int:
        return bisect_left(self.snapshot.roster.ids, entry.slide_id)

    def open_slide(self, entry: Entry) -> Slide:
        """A slide's pixels, unless it has since been removed or its file replaced."""
        from wsidask.archive.files import open_pixels

        if not (entry := self.require(entry)).pixels_url:
            if entry.imported:
                raise NotFoundError(
                    f"{entry.slide_id} has no pixels: no slide is tied to it (see import --slides)"
                )
            raise NotFoundError(f"{entry.slide_id} was indexed from codes, so it has no pixels")
        return open_pixels(entry, self.slide_options)


def _nothing(*_: object) -> None:
    """A worker loads its share before any work."""
