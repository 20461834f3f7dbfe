"""Caps on the hits of one patient, one site or any other group of slides.

Hits are taken best first, skipping each one that has a full group. Where groups cross, whether a hit is taken
depends on hits in other shards, so the caps are applied to the merged list and never on a worker.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from wsidask.search.request import Cap, Eligible, Found

_SPARE = 3  # hits fetched for each one wanted: a longer list costs much less than a second search


def capped(find: Callable[[int, Eligible], Found], k: int, caps: Sequence[Cap], eligible: Eligible) -> Found:
    """The best k hits within the caps. `find(count, eligible)` gives the best `count` hits with no caps.

    While too few are left, it searches again without the slides of the groups that are full.
    """
    if not caps:
        return find(k, eligible)
    taken, counts = list[NDArray[np.void]](), [Counter[int]() for _ in caps]
    seen, count, proposals, exact, route = set[bytes](), _SPARE * k, 0, True, ""
    while True:
        found, kept = find(count, eligible), list[int]()
        proposals, exact = max(proposals, found.proposals), exact and found.exact
        route = "index" if route == "index" else found.route
        wanted = k - sum(map(len, taken))
        groups = np.array([cap.groups[found.hits["slide"]] for cap in caps]).T.tolist()
        for place, hit in enumerate(found.hits):
            own = [(n, group) for n, group in enumerate(groups[place]) if group >= 0]
            if hit.tobytes() not in seen and all(counts[n][group] < caps[n].most for n, group in own):
                for n, group in own:
                    counts[n][group] += 1
                kept.append(place)
                if len(kept) == wanted:
                    break
        taken.append(found.hits[kept])
        if len(kept) == wanted or len(found.hits) < count:
            hits = np.sort(np.concatenate(taken), order="priority", stable=True)
            return Found(hits, proposals, exact, route)
        seen.update(hit.tobytes() for hit in found.hits)
        for cap, held in zip(caps, counts, strict=True):
            eligible = eligible & ~np.isin(cap.groups, [group for group in held if held[group] == cap.most])
        count = 2 * (int(eligible[found.hits["slide"]].sum()) + _SPARE * k)
