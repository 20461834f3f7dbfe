"""Entries kept as the JSON that they are stored as: a third of the memory, and no time to open."""

from collections.abc import Iterable, Iterator, MutableMapping, Sequence, ValuesView
from typing import Self, overload

import msgspec
from msgspec import Raw

from wsidask.catalogue.entry import Entry

_unpack = msgspec.json.Decoder(Entry).decode


class Entries(MutableMapping[str, Entry]):
    """Entries by slide id. Each use of one decodes it afresh, in a microsecond or two."""

    def __init__(self, packed: Iterable[tuple[str, Raw]] = ()) -> None:
        self.packed = dict(packed)

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        return cls((entry.slide_id, _pack(entry)) for entry in entries)

    def __getitem__(self, slide_id: str) -> Entry:
        return _unpack(self.packed[slide_id])

    def __setitem__(self, slide_id: str, entry: Entry) -> None:
        self.packed[slide_id] = _pack(entry)

    def __delitem__(self, slide_id: str) -> None:
        del self.packed[slide_id]

    def __contains__(self, slide_id: object) -> bool:
        return slide_id in self.packed

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)

    def values(self) -> ValuesView[Entry]:
        return _Values(self)


class _Values(ValuesView[Entry]):
    _mapping: Entries

    def __iter__(self) -> Iterator[Entry]:
        return map(_unpack, self._mapping.packed.values())


class EntryList(Sequence[Entry]):
    """Some entries in a fixed order, each decoded when it is used."""

    def __init__(self, entries: Entries, ids: Sequence[str]) -> None:
        self._packed, self._ids = entries.packed, ids

    @overload
    def __getitem__(self, place: int) -> Entry: ...
    @overload
    def __getitem__(self, place: slice) -> list[Entry]: ...
    def __getitem__(self, place: int | slice) -> Entry | list[Entry]:
        if isinstance(place, slice):
            return [_unpack(self._packed[slide_id]) for slide_id in self._ids[place]]
        return _unpack(self._packed[self._ids[place]])

    def __iter__(self) -> Iterator[Entry]:
        return map(_unpack, map(self._packed.__getitem__, self._ids))

    def __len__(self) -> int:
        return len(self._ids)


def _pack(entry: Entry) -> Raw:
    return Raw(msgspec.json.encode(entry))
