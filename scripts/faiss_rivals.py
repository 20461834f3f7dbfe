"""FAISS's `IndexBinaryIVF` over a benchmark archive's codes, in front of wsidask's ranking.

FAISS finds the neighbours of the query's codes, they vote for slides, and the winners are ranked exactly.
The ranking is told the true 20th distance, and the tuning sees the true hits. Both favour FAISS.
"""

import json
from functools import cached_property, partial
from itertools import product

import faiss
import numba
import numpy as np

from wsidask.search import Request
from wsidask.search.bits import popcount
from wsidask.search.clustering import fit_centroids, majorities, nearest_centroids
from wsidask.search.threads import map_on_threads
from wsidask.search.top import Top
from wsidask.search.works import Works

K = 20
THREADS = numba.config.NUMBA_DEFAULT_NUM_THREADS
CANDIDATES = 256
PROBES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)
NEIGHBOURS = (64, 256, 1024, 4096)
QUERY_CODES = (4, 8, 16, 32)
RANKED = (20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640, 900, 1280, 1800, 2560, 3600)


def octets(codes):
    return np.ascontiguousarray(codes).view(np.uint8).reshape(-1, 8)


def flat_labels(codes, centroids):
    """Each code's nearest centroid, as FAISS's own quantiser would find it, but sooner."""
    labels, bits = zip(*(nearest_centroids(codes, some) for some in centroids.reshape(-1, 256)), strict=True)
    best = np.argmin(bits, axis=0)
    return (256 * best + np.array(labels)[best, np.arange(len(codes)), 0]).astype(np.int32)


@numba.njit(nogil=True)
def nearby_labels(codes, offsets, pivots, centroids):
    """The same among the centroids nearest to the pivot of each run of similar codes."""
    labels, gaps = np.empty(offsets[-1], np.int32), np.empty(len(centroids), np.uint8)
    tried, numbers = np.empty(CANDIDATES, np.uint64), np.empty(CANDIDATES, np.int32)
    for run in range(len(pivots)):
        for centroid in range(len(centroids)):
            gaps[centroid] = popcount(centroids[centroid] ^ pivots[run])
        limit, ties, count = 0, CANDIDATES, 0
        for size in np.bincount(gaps):
            if size >= ties:
                break
            limit, ties = limit + 1, ties - size
        for centroid in range(len(centroids)):
            if gaps[centroid] <= limit and (gaps[centroid] < limit or ties > 0):
                tried[count], numbers[count], count = centroids[centroid], centroid, count + 1
                ties -= gaps[centroid] == limit
        for tile in range(offsets[run], offsets[run + 1]):
            best, code = np.int32(2**30), codes[tile]
            for place in range(CANDIDATES):
                best = np.int32(min(best, np.int32(popcount(code ^ tried[place]) << 16 | place)))
            labels[tile] = numbers[best & 0xFFFF]
    return labels


def labels_of(lists, centroids):
    """For each posting of a shard. Its outliers lie far from any pivot, so they try every centroid."""
    usual = lists.coarse_offsets[lists.tier_offsets[1]]
    offsets, codes = lists.list_offsets[: usual + 1].astype(np.int64), lists.posting_codes
    near = nearby_labels(codes, offsets, lists.list_centroids[:usual], centroids)
    pieces = np.array_split(codes[len(near) :], 8)
    return np.concatenate([near, *(flat_labels(piece.copy(), centroids) for piece in pieces)]).astype(
        np.uint16
    )


def build(parts, count):
    """An index whose ids are slide numbers. FAISS's own training and adding would take hours."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(
        np.concatenate([rng.choice(part.shard.whole("codes"), 40 * count // len(parts)) for part in parts])
    )
    centroids = np.resize(fit_centroids(sample, count).fine, count)
    for _ in range(3):
        labels = np.concatenate([flat_labels(piece, centroids) for piece in np.array_split(sample, 16)])
        centroids = majorities(sample, labels, centroids)
    labels = map_on_threads(lambda part: labels_of(part.shard.lists, centroids), parts, THREADS)
    tiles = rng.choice(len(labels[0]), 20_000)
    codes = parts[0].shard.lists.posting_codes[tiles]
    given, best = (
        np.bitwise_count(centroids[own] ^ codes) for own in (labels[0][tiles], flat_labels(codes, centroids))
    )
    print(
        f"{np.mean(given == best):.1%} of tiles are in a nearest list;"
        f" {given.mean():.2f} bits against {best.mean():.2f}"
    )
    index = faiss.index_binary_factory(64, f"BIVF{count}")
    index.quantizer.add(octets(centroids))
    index.is_trained = True
    for number, size in enumerate(sum(np.bincount(own, minlength=count) for own in labels).tolist()):
        index.invlists.resize(number, size)  # reserves the room, which growing would overshoot
        index.invlists.resize(number, 0)
    for (shard, numbers), own in zip(parts, labels, strict=True):
        slides = numbers.repeat(np.diff(shard.first_cells))[shard.lists.posting_cells].astype(np.int64)
        arrays = octets(shard.lists.posting_codes).copy(), slides, own.astype(np.int64)
        index.add_core(len(slides), *map(faiss.swig_ptr, arrays))
    return index


@numba.njit(nogil=True)
def vote(bits, slides, all_slides):
    """The slides by their summed distance to the codes, taking the worst one found where unknown."""
    votes, last = np.zeros(all_slides, np.int64), np.full(all_slides, -1, np.int8)
    for code in range(len(bits)):
        found = np.count_nonzero(slides[code] >= 0)
        for rank in range(found):
            if last[slides[code, rank]] != code:
                votes[slides[code, rank]] += bits[code, found - 1] + 1 - bits[code, rank]
                last[slides[code, rank]] = code
    voted = votes.nonzero()[0]
    return voted[np.argsort(-votes[voted], kind="mergesort")]


class Rival:
    def __init__(self, bench):
        self.bench, self.slides = bench, len(bench.everything)
        self.lists = 16_384 if self.slides > 30_000 else 8192

    @cached_property
    def index(self):
        path = self.bench.folder / f"ivf-{self.lists}.faiss"
        if path.exists():
            return faiss.read_index_binary(str(path))
        [parts] = self.bench.source.over_shards(lambda parts, *_: parts, self.bench.everything)
        index = build(parts, self.lists)
        faiss.write_index_binary(index, str(path))
        return index

    def neighbours(self, works, probes, neighbours, codes):
        self.index.nprobe, own = probes, works.query.codes
        spread = own[np.argsort(np.arange(len(own)) * 0.618034 % 1)]
        return self.index.search(octets(spread[:codes]), neighbours)

    def search(self, limits, setting, query):
        works, chosen, top = Works(Request(query=query)), np.zeros(self.slides, bool), Top(K)
        chosen[vote(*self.neighbours(works, *setting[:3]), self.slides)[: setting[3]]] = True
        [result] = self.bench.source.over_shards(
            partial(works.rank, K, (limits[id(query)], self.slides)), chosen
        )
        top.add(*result)
        return top.found(K, False, "index")

    def survey(self, kind, side):
        """For each setting, the recall at each number of slides ranked."""
        wanted = [
            [slide for slide, bits in hits if bits <= hits[K - 1][1]] for hits in self.bench.truth(kind, side)
        ]
        counts, rows = sorted({min(count, side * side) for count in QUERY_CODES}), []
        works = [Works(Request(query=query)) for query in self.bench.queries(kind, side)]
        for probes in PROBES:
            found = [self.neighbours(own, probes, NEIGHBOURS[-1], counts[-1]) for own in works]
            for neighbours, codes in product(NEIGHBOURS, counts):
                ranks = []
                for (bits, slides), hits in zip(found, wanted, strict=True):
                    order = vote(
                        bits[:codes, :neighbours].copy(), slides[:codes, :neighbours].copy(), self.slides
                    )
                    places = np.full(self.slides, self.slides)
                    places[order] = np.arange(len(order))
                    ranks.append(places[hits])
                recalls = [np.mean([min(np.sum(own < n), K) / K for own in ranks]) for n in RANKED]
                rows.append(((probes, neighbours, codes), recalls))
            enough = [max(recalls) == 1 for (width, _, _), recalls in rows if width <= probes / 4]
            if any(enough) or probes * counts[0] > 4096 or probes * counts[-1] > 8192:
                break
        return rows

    def fastest(self, kind, side, target):
        """The median time, recall and setting of the quickest of the three likeliest to reach the recall."""
        path = self.bench.folder / f"faiss-{kind}-{side}-{len(self.bench.queries(kind, side))}.json"
        if not path.exists():
            path.write_text(json.dumps(self.survey(kind, side)))
        rows, costs = json.loads(path.read_text()), []
        target = min(target, max(max(recalls) for _, recalls in rows)) - 1e-9
        list_ms, slide_ms = 1.2e-6 * self.index.ntotal / self.lists, 0.015 * max(side * side / 32, 1)
        for (probes, neighbours, codes), recalls in rows:
            for ranked in [n for n, recall in zip(RANKED, recalls, strict=True) if recall >= target][:1]:
                cost = (
                    codes * (probes * list_ms + neighbours * 3e-4) / min(codes, THREADS) + ranked * slide_ms
                )
                costs.append((cost, (probes, neighbours, codes, ranked)))
        pairs = zip(self.bench.queries(kind, side), self.bench.truth(kind, side), strict=True)
        limits, results = {id(query): truth[K - 1][1] for query, truth in pairs}, []
        faiss.omp_set_num_threads(min(THREADS, side * side))
        for _, setting in sorted(costs)[:3]:
            times, recall, *_ = self.bench.measure(kind, side, partial(self.search, limits, setting))
            results.append(
                (np.median(times), recall, "{} lists, {} neighbours of {} codes, {} slides".format(*setting))
            )
        return min(results)
