"""Tying imported features to the slide that they describe."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from wsidask.catalogue.entry import Coding, Entry
from wsidask.errors import NotFoundError, SlideError, StorageError
from wsidask.ingest.feature_kinds import FeatureKind
from wsidask.ingest.feature_layouts import open_feature_file
from wsidask.ingest.jobs import decoded, survive
from wsidask.ingest.read import Facts, Reading, Resolution
from wsidask.slides import SlideFile, stat
from wsidask.storage import StorageOptions

_OVERHANG_CELLS = 2
"""How far patches may reach past their slide: by the padding of the last, and by snapping to the grid."""


class Pairs(NamedTuple):
    found: list[tuple[Entry, SlideFile]]
    ambiguous: list[Entry]
    """Those with a namesake among the slides that may as well be another's."""


def pair(entries: Iterable[Entry], slides: Iterable[SlideFile]) -> Pairs:
    """Match by name. Among namesakes, two belong together if each shares most folders with the other."""
    named: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        named[_file_name(entry.url).rpartition(".")[0]].append(entry)
    namesakes: dict[str, list[SlideFile]] = defaultdict(list)
    for slide in slides:
        name = _file_name(slide.url)
        stem = name.rpartition(".")[0]
        for key in {name, stem, stem.removesuffix(".ome")} & named.keys():
            namesakes[key].append(slide)
    pairs = Pairs([], [])
    for key, files in namesakes.items():
        owners = {file.url: _nearest(file.url, named[key]) for file in files}
        for entry in named[key]:
            if (file := _nearest(entry.url, files)) and owners[file.url] is entry:
                pairs.found.append((entry, file))
            elif not file or not owners[file.url]:
                pairs.ambiguous.append(entry)
    return pairs


def _file_name(url: str) -> str:
    return url.rstrip("/").rpartition("/")[2].casefold()


def _nearest[T: (Entry, SlideFile)](url: str, others: Sequence[T]) -> T | None:
    """The one of the others whose URL has most folders in common with this, unless two have as many."""
    folders = set(url.split("/"))
    shared = [len(folders.intersection(other.url.split("/"))) for other in others]
    return others[shared.index(max(shared))] if shared.count(max(shared)) == 1 else None


@dataclass(frozen=True)
class Tying:
    """A task that reads slides' headers. For each pair it gives the entry as amended, or why it is not."""

    pairs: Sequence[tuple[Entry, SlideFile]]
    kind: FeatureKind
    mpp: float | None
    options: StorageOptions | None = field(repr=False)

    def __call__(self) -> list[Entry | str]:
        tied = (survive(self._tie, entry, slide) for entry, slide in self.pairs)
        return [
            result if isinstance(result, Entry) else f"{slide.url}: {result}"
            for result, (_, slide) in zip(tied, self.pairs, strict=True)
        ]

    def _tie(self, entry: Entry, slide: SlideFile) -> Entry:
        if entry.slide_url not in ("", slide.url) and entry.slide_size != slide.size:
            with suppress(NotFoundError):
                raise SlideError(f"the features belong to {stat(entry.slide_url, self.options).url}")
        facts: Facts = {}
        resolution = Resolution.of(entry.metadata, self.mpp or (None if entry.in_microns else entry.mpp))
        list(decoded(Reading(slide, resolution, self.options).facts, facts))
        in_microns, stated_size, stated_scale = entry.in_microns, (0.0, 0.0), True
        with (
            suppress(SlideError, StorageError, NotFoundError),
            open_feature_file(entry.url, self.options) as file,
        ):
            in_microns, stated_size, stated_scale = file.in_microns, file.size, bool(file.kind.patch_mpp)
        size, mpp = (facts["width_px"], facts["height_px"]), facts["mpp"]
        if in_microns and not mpp:
            raise SlideError("it states no resolution, which places in microns need; give --mpp")
        stretch = entry.mpp / mpp if in_microns and entry.mpp else 1
        cell_px, reach = entry.cell_px * stretch, (entry.width_px * stretch, entry.height_px * stretch)
        overhang = max(far - side for far, side in zip(reach, size, strict=True)) / cell_px
        if (all(stated_size) and stated_size != size) or (entry.tiles and overhang > _OVERHANG_CELLS):
            wide, high = stated_size if all(stated_size) else reach
            raise SlideError(f"it is {size[0]} x {size[1]} px, and the features span {wide:.0f} x {high:.0f}")
        geometry = {name: facts[name] for name in ("width_px", "height_px", "origin_px", "stated_mpp", "mpp")}
        tied = replace(
            entry, slide_url=slide.url, slide_size=slide.size, in_microns=False, cell_px=cell_px, **geometry
        )
        # Only now can the size of CLAM's patches be known.
        if (
            entry.tiles > 1
            and mpp
            and not stated_scale
            and (reason := self.kind.contradiction_of_side(cell_px * mpp))
        ):
            return replace(tied.recoded({0: Coding()}), state="failed", reason=reason)
        return tied
