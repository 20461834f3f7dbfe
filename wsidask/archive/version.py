"""One version of an archive as users address it: slides by name, by metadata and by their pixels."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from operator import attrgetter, call
from typing import TYPE_CHECKING

import numba
import numpy as np
from numpy.typing import NDArray

from wsidask.catalogue.entry import Entry, columns_of
from wsidask.catalogue.names import guess
from wsidask.errors import InputError, NotFoundError, SlideError
from wsidask.recipe import Recipe
from wsidask.search import Found, Part, Request, merge, search
from wsidask.storage import Location, StorageOptions, public_url
from wsidask.store.snapshot import ShardWork, Snapshot
from wsidask.tables import Columns
from wsidask.tables.values import fold

if TYPE_CHECKING:
    from wsidask.cluster.fanout import Fanout
    from wsidask.slides import Slide

THREADS: int = numba.config.NUMBA_DEFAULT_NUM_THREADS


class Version:
    """One version at one scale: the main one, unless it came from `at`."""

    def __init__(
        self, snapshot: Snapshot, slide_options: StorageOptions | None, fanout: Fanout | None = None
    ) -> None:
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
            other = Version(self.snapshot.at(scale), self.slide_options, self.fanout)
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
        found = self.over_shards(partial(_search, request), eligible)
        return found[0] if len(found) == 1 else merge(found, request, self.snapshot.patients)

    def run[T](self, works: Iterable[Callable[[], T]]) -> list[T]:
        """The results, in order, of picklable works that read or embed pixels: on workers or threads."""
        if self.fanout:
            from wsidask.cluster.runner import DaskRunner
            from wsidask.ingest.tasks import Tasks

            with Tasks(DaskRunner(self.fanout.client, priority=1)) as tasks:
                return tasks.map(works)
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(call, works))

    def load(self) -> None:
        """Verify this scale's segments and bring them into memory, here or on the workers."""
        if self.fanout:
            self.over_shards(_nothing, self.snapshot.tiles > 0)
        else:
            self.snapshot.load(self.snapshot.segments, THREADS)

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(self.snapshot.entries)

    @cached_property
    def filters(self) -> Columns:
        """The metadata and the id; and the state and the patient, unless the metadata has such columns."""
        own = [name for name in ("state", "patient") if name not in map(fold, self.columns)]
        rows = [entry.metadata | {"slide_id": entry.slide_id} for entry in self.snapshot.entries]
        for row, entry in zip(rows, self.snapshot.entries, strict=True):
            for name in own:
                row[name] = getattr(entry, name)
        return Columns(rows)

    def exact(self, name: Location) -> Entry | None:
        """The slide that has this id or this URL. A path object is never an id."""
        by_id = self.snapshot.by_id.get(name) if isinstance(name, str) else None
        return by_id or self.snapshot.by_url.get(public_url(name))

    def entry(self, name: Location) -> Entry:
        return self.exact(name) or guess(str(name), self.snapshot.entries)

    def surely(self, name: Location) -> Entry:
        """As `entry`, but a slide that needed a folder to tell it from another is not guessed without one."""
        entry = self.entry(name)
        if "/" in entry.slide_id and "/" not in str(name) and not self.exact(name):
            raise InputError(f"no slide has the id {str(name)!r}; if {entry.slide_id} is meant, write that")
        return entry

    def number(self, entry: Entry) -> int:
        return bisect_left(self.snapshot.entries, entry.slide_id, key=attrgetter("slide_id"))

    def open_slide(self, entry: Entry) -> Slide:
        """A file that has been replaced is refused, since its pixels are not those that were searched."""
        from wsidask.slides import open_slide

        if not entry.url:
            raise NotFoundError(f"{entry.slide_id} was indexed from codes, so it has no pixels")
        slide = open_slide(entry.url, self.slide_options)
        if entry.size and slide.size_bytes != entry.size:
            slide.close()
            raise SlideError("the file has changed since it was indexed; run wsidask index again")
        return slide


def _search(request: Request, parts: Sequence[Part], patients: NDArray[np.int32], threads: int) -> Found:
    return search(parts, request, patients, threads)


def _nothing(*_: object) -> None:
    """A worker loads its share before any work."""
