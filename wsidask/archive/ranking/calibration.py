"""How close the best hits of an archive's own regions are, which gives each hit its strength."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from wsidask.archive.matrices import SEARCHES_AT_ONCE, read_matrices
from wsidask.archive.version import Version
from wsidask.matrix import CodeMatrix
from wsidask.queries.strength import Size, share_farther
from wsidask.search import Request
from wsidask.storage import cache_folder
from wsidask.store.snapshot import Snapshot

_MOST_REGIONS, _FEWEST_REGIONS = 200, 50
_TILES_SEARCHED = 2**31
"""The regions drawn, times the archive's tiles, stay below this as far as `_FEWEST_REGIONS` allows."""
_WORTH_KEEPING_TILES = 2**20

type _Kind = tuple[Size | None, str]
"""A size of query, or None for whole slides, and a distance."""


@dataclass
class _Known:
    best_distances: dict[_Kind, NDArray[np.float64]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_KNOWN: WeakKeyDictionary[Snapshot, _Known] = WeakKeyDictionary()


def strengths(source: Version, size: Size | None, distance: str, distances: ArrayLike) -> list[float]:
    """For each distance, the share of the archive's regions of this size whose best other case is farther."""
    known, kind = _KNOWN.setdefault(source.snapshot, _Known()), (size, distance)
    if kind not in known.best_distances:
        with known.lock:
            if kind not in known.best_distances:
                large = source.snapshot.tiles.sum() >= _WORTH_KEEPING_TILES
                known.best_distances[kind] = (_kept_on_disk if large else _best_distances)(source, kind)
    return [round(share, 3) for share in share_farther(known.best_distances[kind], distances).tolist()]


def _kept_on_disk(source: Version, kind: _Kind) -> NDArray[np.float64]:
    """A file holds a digest of the archive's codes and cases, then the distances. It is only a saving."""
    snapshot = source.snapshot
    name = _digest([snapshot.objects.url.encode(), repr((snapshot.scale, kind)).encode()]).hex()
    path, state = cache_folder() / "strength" / name, _digest([snapshot.keys, snapshot.patients])
    with suppress(OSError):
        if (kept := path.read_bytes()).startswith(state):
            return np.frombuffer(kept, np.float64, offset=len(state))
    distances = _best_distances(source, kind)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.write_bytes(state + distances.tobytes())
        draft.replace(path)
    return distances


def _digest(parts: Iterable[bytes | NDArray[np.integer]]) -> bytes:
    return xxhash.xxh3_128_digest(b"".join(map(bytes, parts)))


def _best_distances(source: Version, kind: _Kind) -> NDArray[np.float64]:
    """Sorted, for regions drawn evenly over the archive's tissue, the same ones each time."""
    size, tiles, random = kind[0], source.snapshot.tiles, np.random.default_rng(0)
    count = min(max(_TILES_SEARCHED // int(tiles.sum()), _FEWEST_REGIONS), _MOST_REGIONS)
    roomy = tiles >= min(size.tiles if size else 1, int(tiles.max()))
    shares = np.cumsum(roomy * (tiles if size else 1))
    slides = np.searchsorted(shares, (np.arange(count) + 0.5) * shares[-1] / count).tolist()
    matrices = read_matrices(source, slides)
    regions = [size.draw(matrices[slide], random) if size else matrices[slide] for slide in slides]
    keys = [
        (slide, region.codes[region.tissue].tobytes()) for slide, region in zip(slides, regions, strict=True)
    ]
    distinct = {key: (key[0], region) for key, region in zip(keys, regions, strict=True)}
    with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        best = dict(zip(distinct, pool.map(partial(_best, source, kind), distinct.values()), strict=True))
    return np.sort([best[key] for key in keys])


def _best(source: Version, kind: _Kind, drawn: tuple[int, CodeMatrix]) -> float:
    """The distance of a region's best hit in another case, or in an archive of one case its second best."""
    (size, distance), (slide, region), snapshot = kind, drawn, source.snapshot
    others = (snapshot.tiles > 0) & (snapshot.patients != snapshot.patients[slide])
    eligible, k = (others, 1) if others.any() else (snapshot.tiles > 0, 2)
    turn = bool(size and size.turned)
    request = Request(query=region, k=k, distance=distance, whole=not size, turn=turn, rough=True)
    hits = source.search(request, eligible).hits
    return float(hits["distance"][k - 1]) if len(hits) == k else np.inf
