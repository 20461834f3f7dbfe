"""What a search returns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.concept import Concept
from wsidask.archive.options import Search
from wsidask.archive.rows import Row, Rows, beside, renamed
from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.labels import label_column, label_in, spellings
from wsidask.lazy_types import DataFrame, Slide
from wsidask.matrix import Window
from wsidask.queries.query import Query
from wsidask.region import Region
from wsidask.search import Found, outline
from wsidask.storage import Location

COLUMNS = ("rank", "slide_id", "url", "x", "y", "width", "height", "distance")
WEAK = 0.05
"""A hit of less strength is farther than the best hits of nearly all the archive's own regions."""

type Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Ranking:
    """Windows in their final order, before they are named as hits."""

    found: Found
    route: str
    notes: tuple[str, ...] = ()
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Further columns of the hits, such as a score, with a value for each window."""

    def noting(self, *notes: str) -> Self:
        """With these notes ahead of its own."""
        return replace(self, notes=(*notes, *self.notes))

    def taking(self, places: Iterable[int]) -> Self:
        """Only the windows at these places, in this order."""
        chosen = list(places)
        columns = {name: [values[place] for place in chosen] for name, values in self.columns.items()}
        return replace(self, found=replace(self.found, hits=self.found.hits[chosen]), columns=columns)


class Tally(NamedTuple):
    """How well one diagnosis is represented among the hits."""

    label: str
    patients: int
    weight: float
    """The sum over those patients of the strength of each one's best hit."""
    hits: int


class Hit(Row):
    """One similar region. Its columns are those below, then the slide's metadata."""

    rank: int
    slide_id: str
    url: str
    x: int
    y: int
    width: int
    height: int
    distance: float
    strength: float
    """From 0 to 1: the share of the archive's own regions whose best hit in another patient is farther."""

    def __init__(
        self, values: Mapping[str, Any], found: np.void, source: Version, query: Query, further: Iterable[str]
    ) -> None:
        super().__init__(values)
        self._found, self._source, self._further = found, source, tuple(further)
        self._entry = source.snapshot.entries[int(found["slide"])]
        self._corners = outline(query.matrix, found) * source.cell_px(self._entry) if self.angle else None

    def __reduce__(self) -> tuple[object, ...]:
        return Row, (self._values,)

    def _repr_html_(self) -> str:
        from wsidask.reports.report import hit_html

        return hit_html(self)

    @property
    def entry(self) -> Entry:
        """The slide's entry in the catalogue."""
        return self._entry

    @property
    def window(self) -> Window:
        """The cells of the slide's grid that the hit's box covers, at the scale that was searched."""
        return Window(*self._found[["row", "column", "rows", "columns"]].item())

    @property
    def figures(self) -> dict[str, Any]:
        """Its distance, and the search's columns that follow it, without the slide's metadata."""
        return {name: self[name] for name in ("distance", *self._further)}

    @property
    def angle(self) -> float:
        """By how many degrees clockwise the query was turned to match here."""
        return float(self._found["angle"])

    @property
    def weak(self) -> bool:
        """Whether nearly all of the archive's own regions find something closer."""
        strength = self.figures.get("strength")
        return strength is not None and strength < WEAK

    @property
    def tile_mpp(self) -> float:
        """The store's scale at which it was found, in µm/px."""
        return self._source.recipe.tile_mpp

    @property
    def outline(self) -> Outline | None:
        """The corners, in level-0 pixels, of a hit for which the query was turned; else None."""
        return None if self._corners is None else tuple(map(tuple, self._corners.round(1).tolist()))

    def to_region(self) -> Region:
        """The hit as a region of its slide: its box, or its outline if it lies at a slant."""
        if self._corners is None or np.isin(self._corners.round(), self._edges).all():
            return Region(self.slide_id, self.x, self.y, self.width, self.height, opener=self.open_slide)
        import shapely

        return Region(self.slide_id, polygon=shapely.Polygon(self._corners), opener=self.open_slide)

    @property
    def _edges(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.x + self.width, self.y + self.height

    def open_slide(self) -> Slide:
        """The slide's file, to read pixels from."""
        return self._source.open_slide(self._entry)

    def pixels(self, max_px: int = 1024) -> NDArray[np.uint8]:
        """The region as RGB, read from its slide and scaled down to at most `max_px` a side."""
        box = Region(self.slide_id, self.x, self.y, self.width, self.height, opener=self.open_slide)
        return box.pixels(max_px)


class Hits(Rows[Hit]):
    """The hits, best first, and how they were found."""

    def __init__(self, source: Version, query: Query, options: Search, ranking: Ranking) -> None:
        self.source, self.query, self.options = source, query, options
        self.route = ranking.route
        """How they were found: index, scan, c1, c2, whole, refined, concept or suggested."""
        self.concept = query.given if isinstance(query.given, Concept) else None
        """The concept that they were found by, if not by a query."""
        self.proposals = ranking.found.proposals
        """How many windows were proposed."""
        self.notes = list(ranking.notes)
        """What a reader of these hits should know."""
        self.distance = "inter-near" if ranking.route == "whole" else options.distance
        """The distance that ranked them. Whole slides are always compared by inter-near."""
        if self.concept:
            self.distance = "weighted Hamming"
        self.mpp = query.mpp
        """The query's resolution in µm/px: as its file states, as it was given, or as it was found."""
        self.magnification_found = query.mpp_found
        """Whether `mpp` was found by searching."""
        self.exact = ranking.found.exact
        """Whether the hits are provably those that ranking every window would give."""
        self.tile_mpp = source.recipe.tile_mpp
        """The store's scale that was searched, in µm/px."""
        self.foreign = query.foreign
        """Whether the query is unlike all tissue that the model was fitted on."""
        own = (*COLUMNS, *ranking.columns)
        names = beside((*own, "query"), source.columns)
        super().__init__(self._hits(ranking, names), [*own, *names.values()])
        if untied := sum(hit.entry.imported and not hit.entry.slide_url for hit in self):
            self.notes.append(f"Hits with no slide ({untied:,}) have no pictures; see import --slides.")
        if microns := sum(hit.entry.in_microns for hit in self):
            self.notes.append(f"Hits of unknown resolution ({microns:,}) are placed in microns, not pixels.")

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """Only the rows travel to another process, and no credentials."""
        return Rows, (list(self), self.columns)

    def __repr__(self) -> str:
        return "\n".join([f"{len(self)} hits by {self.route}", *self.notes, *map(repr, self)])

    def tally(self, column: str | None = None) -> list[Tally]:
        """The diagnoses among the hits, weightiest first. A foreign query has none. It is no diagnosis."""
        if self.foreign:
            return []
        best: dict[tuple[str, int], float] = {}
        for hit, label in zip(self, self.labels(column), strict=True):
            strength = hit.figures.get("strength")
            # A concept's hits have no strength, and count only if it takes them.
            if label and (strength is not None or hit.figures.get("score", 1) > 0.5):
                key = label, int(self.source.snapshot.patients[self.source.number(hit.entry)])
                best[key] = max(best.get(key, 0), 1.0 if strength is None else strength)
        patients, hits = Counter(label for label, _ in best), Counter(self.labels(column))
        weights = dict.fromkeys(patients, 0.0)
        for (label, _), strength in best.items():
            weights[label] += strength
        rows = (
            Tally(label, count, round(weights[label], 3), hits[label]) for label, count in patients.items()
        )
        return sorted(rows, key=lambda row: (-row.weight, -row.patients))

    def vote(self, column: str | None = None) -> dict[str, int]:
        """How many patients among the hits have each diagnosis, in the order of `tally`."""
        return {row.label: row.patients for row in self.tally(column)}

    def labels(self, column: str | None = None) -> list[str | None]:
        """Each hit's diagnosis, in one spelling where they differ in letter case."""
        column = label_column(self.source.columns, column)
        labels = [label_in(hit.entry.metadata, column) for hit in self]
        spelling = spellings(filter(None, labels))
        return [spelling[label] if label else None for label in labels]

    def save_report(self, path: Location) -> None:
        """Write one self-contained HTML page with the query and the hits' pictures."""
        from wsidask.reports.report import write_report

        write_report(self, path)

    def export(self, folder: Location, *, mpp: float | None = None) -> Rows[Row]:
        """Write each hit as a PNG at `mpp` µm/px, or at the scale searched, and list them in patches.csv.

        It returns that table: each patch's file, slide, place, patient and score, then the metadata.
        """
        from wsidask.archive.patches import export_patches

        return export_patches([self], folder, mpp)

    def to_geojson(self) -> dict[str, Any]:
        """The hits as features that QuPath imports."""
        from wsidask.reports.geojson import to_geojson

        return to_geojson(self)

    def _repr_html_(self) -> str:
        from wsidask.reports.report import hits_html

        return hits_html(self)

    def _hits(self, ranking: Ranking, names: Mapping[str, str]) -> Iterable[Hit]:
        fields = ranking.found.hits[["slide", "row", "column", "rows", "columns", "distance"]]
        for place, (slide, row, column, rows, columns, distance) in enumerate(fields.tolist()):
            entry = self.source.snapshot.entries[slide]
            left, top, right, bottom = (
                round(edge * self.source.cell_px(entry))
                for edge in (column, row, column + columns, row + rows)
            )
            own = place + 1, entry.slide_id, entry.url, left, top, right - left, bottom - top, distance
            values = dict(zip(COLUMNS, own, strict=True))
            values |= {name: further[place] for name, further in ranking.columns.items()}
            yield Hit(
                values | renamed(entry.metadata, names),
                ranking.found.hits[place],
                self.source,
                self.query,
                ranking.columns,
            )


class Batch(list[Hits]):
    """The hits of several queries."""

    def rows(self) -> Rows[Row]:
        """All hits in one table, whose last column names each one's query."""
        names = [hits.query.name or str(number) for number, hits in enumerate(self, 1)]
        rows = (Row({**hit, "query": name}) for name, hits in zip(names, self, strict=True) for hit in hits)
        return Rows(rows, [*(self[0].columns if self else COLUMNS), "query"])

    def to_pandas(self) -> DataFrame:
        return self.rows().to_pandas()

    def export(self, folder: Location, *, mpp: float | None = None) -> Rows[Row]:
        """As `Hits.export`, for the hits of all the queries."""
        from wsidask.archive.patches import export_patches

        return export_patches(self, folder, mpp)

    def _repr_html_(self) -> str:
        from wsidask.reports.report import hits_html

        return hits_html(self)
