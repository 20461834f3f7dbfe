"""What a search returns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wsidask.archive.queries import Query
from wsidask.archive.rows import Row, Rows, beside, renamed
from wsidask.archive.version import Version
from wsidask.catalogue.entry import Entry
from wsidask.labels import label_column, label_in, spellings
from wsidask.region import Region
from wsidask.search import Found
from wsidask.storage import Location

if TYPE_CHECKING:
    from pandas import DataFrame

    from wsidask.archive.searching import Search

COLUMNS = ("rank", "slide_id", "url", "x", "y", "width", "height", "distance")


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

    def __init__(self, values: Mapping[str, Any], entry: Entry, source: Version) -> None:
        super().__init__(values)
        self._entry, self._source = entry, source

    def __reduce__(self) -> tuple[object, ...]:
        return Row, (self._values,)

    @property
    def entry(self) -> Entry:
        """The slide's entry in the catalogue."""
        return self._entry

    def to_region(self) -> Region:
        return Region(self.slide_id, self.x, self.y, self.width, self.height)

    def pixels(self, max_px: int = 1024) -> NDArray[np.uint8]:
        """The region as RGB, read from its slide and scaled down to at most `max_px` a side."""
        scale = min(1, max_px / max(self.width, self.height))
        size = max(round(self.width * scale), 1), max(round(self.height * scale), 1)
        with self._source.open_slide(self._entry) as slide:
            return slide.read_region(self.x, self.y, self.width, self.height, *size)


class Hits(Rows[Hit]):
    """The hits, best first, and how they were found."""

    def __init__(
        self, source: Version, query: Query, options: Search, found: Found, route: str, notes: Sequence[str]
    ) -> None:
        self.source, self.query, self.options = source, query, options
        self.route = route
        """Which of index, scan, c1 and c2 ran."""
        self.proposals = found.proposals
        """How many windows were proposed."""
        self.notes = list(notes)
        """What a reader of these hits should know."""
        names = beside((*COLUMNS, "query"), source.columns)
        super().__init__(self._hits(found, names), [*COLUMNS, *names.values()])

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """Only the rows travel to another process, and no credentials."""
        return Rows, (list(self), self.columns)

    def __repr__(self) -> str:
        return "\n".join([f"{len(self)} hits by {self.route}", *self.notes, *map(repr, self)])

    def vote(self, column: str | None = None) -> dict[str, int]:
        """How many hits have each diagnosis, commonest first: a tally of cases, not a diagnosis."""
        return dict(Counter(filter(None, self.labels(column))).most_common())

    def labels(self, column: str | None = None) -> list[str | None]:
        """Each hit's diagnosis, in one spelling where they differ in letter case."""
        column = label_column(self.source.columns, column)
        labels = [label_in(hit.entry.metadata, column) for hit in self]
        spelling = spellings(filter(None, labels))
        return [spelling[label] if label else None for label in labels]

    def save_report(self, path: Location) -> None:
        """Write one self-contained HTML page with the query and the hits' pictures."""
        views().write_report(self, path)

    def to_geojson(self) -> dict[str, Any]:
        """The hits as features that QuPath imports."""
        return dict(views().to_geojson(self))

    def _repr_html_(self) -> str:
        return str(views().hits_html(self))

    def _hits(self, found: Found, names: Mapping[str, str]) -> Iterable[Hit]:
        fields = found.hits[["slide", "row", "column", "rows", "columns", "distance"]]
        for rank, (slide, row, column, rows, columns, distance) in enumerate(fields.tolist(), 1):
            entry = self.source.snapshot.entries[slide]
            left, top, right, bottom = (
                round(edge * entry.cell_px) for edge in (column, row, column + columns, row + rows)
            )
            own = rank, entry.slide_id, entry.url, left, top, right - left, bottom - top, distance
            yield Hit(
                dict(zip(COLUMNS, own, strict=True)) | renamed(entry.metadata, names), entry, self.source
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

    def _repr_html_(self) -> str:
        return str(views().hits_html(self))


def answers(hits: Hits | Batch) -> list[Hits]:
    return [hits] if isinstance(hits, Hits) else hits


def views() -> ModuleType:
    """The one call upwards: a notebook asks the objects themselves how they look."""
    return import_module("wsidask.views")
