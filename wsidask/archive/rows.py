"""Results as rows: records that read by key or by attribute, in a sequence that converts to pandas."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, SupportsIndex, overload

from wsidask.catalogue.entry import Entry
from wsidask.lazy_types import DataFrame
from wsidask.tables import Value

SLIDE_COLUMNS = ("slide_id", "url", "state", "reason", "tiles", "mpp")
HIT_COLUMNS = (
    "rank",
    "slide_id",
    "url",
    "x",
    "y",
    "width",
    "height",
    "distance",
    "strength",
    "similarity",
    "reranked",
    "query",
)
"""Every name that a hit's metadata may have to stand aside for."""


class Row(Mapping[str, Any]):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, column: str) -> Any:
        return self._values[column]

    def __getattr__(self, column: str) -> Any:
        if column.startswith("_") or column not in self._values:
            raise AttributeError(f"this row has no column {column!r}")
        return self._values[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.items())})"


class Rows[R: Row](list[R]):
    def __init__(self, rows: Iterable[R], columns: Sequence[str]) -> None:
        super().__init__(rows)
        self.columns = list(columns)

    @overload
    def __getitem__(self, index: SupportsIndex) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> R | Self:
        """A slice can do all that the whole can."""
        if not isinstance(index, slice):
            return super().__getitem__(index)
        rows = type(self).__new__(type(self))
        vars(rows).update(vars(self))
        rows.extend(super().__getitem__(index))
        return rows

    def to_dicts(self) -> list[dict[str, Any]]:
        return [dict(row._values) for row in self]

    def to_pandas(self) -> DataFrame:
        import pandas as pd

        return pd.DataFrame(self.to_dicts(), columns=self.columns)


def slide_rows(entries: Iterable[Entry], metadata_columns: Collection[str]) -> Rows[Row]:
    """Slides as `wsidask slides` lists them."""
    names = beside(SLIDE_COLUMNS, metadata_columns)
    rows = (Row({c: getattr(e, c) for c in SLIDE_COLUMNS} | renamed(e.metadata, names)) for e in entries)
    return Rows(rows, [*SLIDE_COLUMNS, *names.values()])


def beside(own: Collection[str], metadata: Collection[str]) -> dict[str, str]:
    """The name under which each metadata column stands beside a result's own columns."""
    names, taken = {}, {*own, *metadata}
    for column in metadata:
        name = column
        while name in own or (name != column and name in taken):
            name = f"metadata_{name}"
        taken.add(name)
        names[column] = name
    return names


def renamed(metadata: Mapping[str, Value], names: Mapping[str, str]) -> dict[str, Value]:
    return {name: metadata.get(column) for column, name in names.items()}
