"""Known classes of slides, or of regions within them: what supervised hashing and evaluation rest on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions, absolute, public_url
from wsidask.tables.values import MISSING, Value, fold

if TYPE_CHECKING:
    from shapely import Geometry

    from wsidask.annotations import Annotation

LABEL_COLUMNS = ("diagnosis", "label", "class")
NO_LABEL = MISSING - {"-"}
"""What tables write in place of a label. A minus may be one, beside a plus."""
UNANNOTATED = "normal"
"""The class of tissue that lies outside every annotation of an annotated slide."""
TAUGHT = "taught"
"""The array in which a supervised model keeps the `teaching_marks` of the slides that it learned from."""


def teaching_marks(slide_id: str, patient_key: str) -> list[int]:
    """Short hashes by which a model knows a slide and its patient again, with no name stored."""
    names = [f"slide {slide_id}", f"patient {patient_key}"] if patient_key else [f"slide {slide_id}"]
    return [xxhash.xxh32_intdigest(name.encode()) for name in names]


def label_column(columns: Collection[str], asked: str | None = None) -> str | None:
    """The metadata column that holds the diagnosis, if there is one."""
    known = {column.casefold(): column for column in columns}
    if asked is not None and asked.casefold() not in known:
        raise InputError(f"the metadata has no column {asked!r}; it has {', '.join(columns) or 'none'}")
    return next(
        (known[name] for name in ([asked.casefold()] if asked else LABEL_COLUMNS) if name in known), None
    )


def label_in(metadata: Mapping[str, Value], column: str | None) -> str | None:
    cell = metadata.get(column or "")
    return None if cell is None or fold(str(cell)) in NO_LABEL else str(cell)


@dataclass(frozen=True)
class Labels:
    slides: Mapping[str, str] = field(default_factory=dict)
    regions: Mapping[str, Sequence[Annotation]] = field(default_factory=dict)

    @classmethod
    def gather(
        cls,
        metadata: Mapping[str, Mapping[str, Value]],
        column: str | None = None,
        annotations: Location | None = None,
        options: StorageOptions | None = None,
    ) -> Labels:
        """From each slide's metadata, by id, and from a folder of annotation files named like the slides.

        Labels that differ only in letter case or padding are one class, under its commonest spelling.
        """
        column = label_column({name: None for row in metadata.values() for name in row}, column)
        slides = {name: label for name, row in metadata.items() if (label := label_in(row, column))}
        regions = annotations_by_slide(annotations, metadata, options) if annotations else {}
        drawn = [region.label for marked in regions.values() for region in marked if region.label]
        spelling = spellings([*slides.values(), *drawn], [UNANNOTATED] if regions else [])
        return cls(
            {name: spelling[label] for name, label in slides.items()},
            {
                name: [replace(region, label=spelling.get(region.label or "")) for region in marked]
                for name, marked in regions.items()
            },
        )

    def only(self, slide_ids: Iterable[str]) -> Labels:
        names = list(slide_ids)
        return Labels(
            {name: self.slides[name] for name in names if name in self.slides},
            {name: self.regions[name] for name in names if name in self.regions},
        )

    def cover(self, slide_id: str) -> bool:
        return slide_id in self.slides or self.annotated(slide_id)

    def annotated(self, slide_id: str) -> bool:
        return slide_id in self.regions

    def of_slide(self, slide_id: str) -> str | None:
        return self.slides.get(slide_id)

    def of_cells(
        self, slide_id: str, shape: tuple[int, ...], cell_px: float, origin_px: tuple[int, int] = (0, 0)
    ) -> NDArray[np.object_]:
        """Each cell's class: that of the annotation over its centre, or on a slide with none, the slide's."""
        if not self.annotated(slide_id):
            return np.full(shape, self.of_slide(slide_id), object)
        import shapely

        classes = np.full(shape, UNANNOTATED, object)
        y, x = (np.indices(shape) + 0.5) * cell_px
        for name, area in self.areas(slide_id, origin_px).items():
            classes[shapely.intersects_xy(area, x, y)] = name
        return classes

    def areas(self, slide_id: str, origin_px: tuple[int, int] = (0, 0)) -> Mapping[str, Geometry]:
        """What each drawn class covers on an annotated slide. Where regions overlap, the smaller holds."""
        import shapely

        placed = [replace(region, shape=region.on(origin_px)) for region in self.regions[slide_id]]
        regions = sorted(placed, key=lambda region: region.shape.area)
        names = [region.label or self.of_slide(slide_id) or "annotated" for region in regions]
        tree, parts = shapely.STRtree([region.shape for region in regions]), defaultdict(list)
        for number, (name, region) in enumerate(zip(names, regions, strict=True)):
            above = [regions[n].shape for n in tree.query(region.shape) if n < number and names[n] != name]
            parts[name].append(region.shape.difference(shapely.union_all(above)) if above else region.shape)
        areas = {name: shapely.union_all(parts[name]) for name in sorted(parts)}
        shapely.prepare(list(areas.values()))
        return areas


def spellings(labels: Iterable[str], fixed: Iterable[str] = ()) -> dict[str, str]:
    """For each label, the commonest of those that differ from it only in letter case or padding."""
    counts, chosen = Counter(labels), {fold(label): label for label in fixed}
    ordered = sorted(counts, key=lambda label: (-counts[label], label))
    return {label: chosen.setdefault(fold(label), label) for label in ordered}


def annotations_by_slide(
    folder: Location, slide_ids: Iterable[str], options: StorageOptions | None
) -> dict[str, Sequence[Annotation]]:
    """The regions in a folder of files that are named like their slides, or in one such file."""
    from wsidask.annotations import annotated_name, read_annotations
    from wsidask.slides.files import list_files

    named = defaultdict(set)
    for slide_id in slide_ids:
        path = PurePosixPath(slide_id.casefold())
        for spelling in (path, path.with_suffix(""), path.name, path.stem, path.stem.removesuffix(".ome")):
            named[str(spelling)].add(slide_id)
    root = absolute(folder).rstrip("/")
    files = [file.address for file in list_files(root, options)] or [root] * bool(annotated_name(root))
    regions: dict[str, Sequence[Annotation]] = {}
    unread, ownerless = [], []
    for found in sorted(files):
        relative = found.removeprefix(root).lstrip("/") or PurePosixPath(found).name
        path = PurePosixPath((name := annotated_name(relative) or relative).casefold())
        owners = named.get(str(path)) or named.get(path.name, set())
        if name == relative:
            unread += [relative] if not owners and path.stem in named else []
        elif len(owners) > 1:
            raise InputError(f"the annotations {relative} could belong to any of {', '.join(sorted(owners))}")
        elif owners:
            (owner,), drawn = owners, read_annotations(found, options)
            regions[owner] = [*regions.get(owner, ()), *drawn]
        elif not path.name.startswith("."):
            ownerless.append(relative)
    if unread:
        log.warning("files that are named like a slide, but are in no annotation format: %s", some(unread))
    if ownerless:
        log.warning("annotation files that are named like no slide: %s", some(ownerless))
    if not regions:
        raise InputError(f"{public_url(folder)} holds no annotation file that is named like a slide")
    return regions
