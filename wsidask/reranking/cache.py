"""Embeddings that an open archive keeps in memory between queries."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from threading import Lock
from typing import TYPE_CHECKING

from wsidask.catalogue.entry import Entry

if TYPE_CHECKING:
    from wsidask.encoding.encoder import Features
    from wsidask.reranking.squares import Reranker

MOST_EMBEDDINGS = 50_000
"""About 100 MB for DINOv2-small, and 600 MB for the longest."""

type _Pixels = tuple[str, str, int, str, int]


class EmbeddingCache:
    """Those used longest ago make room for new ones. Any number of threads may use it."""

    def __init__(self) -> None:
        self._lock, self._naming = Lock(), Lock()
        self._rerankers: dict[str, Reranker] = {}
        self._embeddings = OrderedDict[tuple[_Pixels, Hashable], "Features"]()
        self._entries: Mapping[str, Entry] = {}

    def __len__(self) -> int:
        return len(self._embeddings)

    def reranker(self, name: str) -> Reranker:
        """The model of this name, whose weights are looked up once."""
        from wsidask.reranking.squares import Reranker

        with self._naming:
            if name not in self._rerankers:
                self._rerankers[name] = Reranker.named(name)
            return self._rerankers[name]

    def get(self, entry: Entry, what: Hashable) -> Features | None:
        with self._lock:
            if (key := (_pixels(entry), what)) in self._embeddings:
                self._embeddings.move_to_end(key)
            return self._embeddings.get(key)

    def put(self, embeddings: Iterable[tuple[Entry, Hashable, Features]]) -> None:
        """Those of a slide that was removed while they were computed are not kept."""
        with self._lock:
            self._embeddings.update(
                ((_pixels(e), what), row) for e, what, row in embeddings if self._stands(_pixels(e))
            )
            while len(self._embeddings) > MOST_EMBEDDINGS:
                self._embeddings.popitem(last=False)

    def follow(self, entries: Mapping[str, Entry]) -> None:
        """Drop the embeddings of slides that these entries, by id, no longer hold."""
        with self._lock:
            self._entries = entries
            for key in [key for key in self._embeddings if not self._stands(key[0])]:
                del self._embeddings[key]

    def _stands(self, pixels: _Pixels) -> bool:
        return (entry := self._entries.get(pixels[0])) is not None and _pixels(entry) == pixels


def _pixels(entry: Entry) -> _Pixels:
    """What changes whenever the slide's pixels may have."""
    return entry.slide_id, entry.digest, entry.key, entry.slide_url, entry.slide_size
