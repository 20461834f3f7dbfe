"""FAISS's binary indexes over a benchmark archive's codes, for bench_search.py."""

import json
import time
from itertools import product

import faiss
import numba
import numpy as np

from wsidask import Archive
from wsidask.search import Part
from wsidask.search.bits import popcount
from wsidask.search.scan import Scan
from wsidask.search.shard import CODES
from wsidask.search.summaries import summarise
from wsidask.search.team import Team
from wsidask.search.top import Top, hits_of
from wsidask.store import manifest
from wsidask.store.objects import Objects
from wsidask.store.snapshot import Snapshot

K = 20
RUN = 256
THREADS = numba.config.NUMBA_DEFAULT_NUM_THREADS
PROBES = (1, 2, 4, 8, 16, 32, 64, 128)
FLIPS = (0, 1, 2)
NEIGHBOURS = (32, 128, 512, 2048, 8192)
QUERY_CODES = (4, 8, 16, 32, 64, 128)
RANKED = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640, 900, 1280)


def open_parts(store):
    objects = Objects(store, None)
    snapshot = Snapshot(objects, manifest.latest(objects))
    snapshot.load(snapshot.manifest.segments, THREADS)
    parts = [Part(segment.shard, slides) for segment, slides in snapshot.open(snapshot.manifest.segments)]
    return parts, [entry.slide_id for entry in snapshot.entries]


def octets(codes):
    return np.ascontiguousarray(codes).view(np.uint8).reshape(-1, 8)


def flat_ms(bench, queries):
    """The time for each side's queries, with the quicker of FAISS's two ways to keep the best."""
    faiss.omp_set_num_threads(THREADS)
    index, times = faiss.IndexBinaryFlat(64), {}
    index.xb.resize(8 * bench.tiles)  # so that adding does not hold two copies
    index.xb.resize(0)
    for part in open_parts(bench.store)[0]:
        index.add(octets(part.shard.whole("codes")))

    def measure(codes, use_heap):
        index.use_heap, start = use_heap, time.perf_counter()
        index.search(octets(codes), K)
        return 1000 * (time.perf_counter() - start)

    use_heap = min(True, False, key=lambda use_heap: measure(queries[2][0].codes, use_heap))
    for side, batch in queries.items():
        # Its time does not depend on the codes, so one query of the mean number of tiles stands for all.
        codes = np.concatenate([query.codes[query.tissue] for query in batch])
        codes = codes[: round(len(codes) / len(batch))]
        times[side] = min(measure(codes, use_heap) for _ in range(3 if side <= 2 else 1))
    return times


@numba.njit(parallel=True)
def nearest_centroids(codes, centroids):
    """What FAISS's own quantiser would answer, but for ties, in a small part of its time.

    Neighbouring tiles are alike, so the triangle inequality rules out the centroids far from their majority.
    """
    lists = np.empty(len(codes), np.int64)
    for run in numba.prange(-(-len(codes) // RUN)):
        own = codes[RUN * run : RUN * (run + 1)]
        pivot = summarise(own, np.zeros(len(own), np.int64), 1)[0, 0]
        gaps = np.array([popcount(centroid ^ pivot) for centroid in centroids])
        ends = np.bincount(gaps, minlength=65).cumsum()
        starts, order = ends.copy(), np.empty(len(centroids), np.int64)
        for centroid, gap in enumerate(gaps):
            starts[gap] -= 1
            order[starts[gap]] = centroid
        ordered = centroids[order]
        for tile, code in enumerate(own):
            best, gap = np.int32(2**30), 0
            while gap <= 64 and gap - popcount(code ^ pivot) < best >> 16:
                for place in range(np.uint64(starts[gap]), np.uint64(ends[gap])):
                    best = np.int32(
                        min(best, np.int32(popcount(code ^ ordered[place]) << 16 | np.int64(place)))
                    )
                gap += 1
            lists[RUN * run + tile] = order[best & 0xFFFF]
    return lists


def build(name, pieces):
    """An index over the codes of all pieces, one after another."""
    if name == "multi-hash":
        index = faiss.IndexBinaryMultiHash(64, 3, 21)
        index.add(octets(np.concatenate(pieces)))
        return index
    lists, rng = int(name.removeprefix("ivf-")), np.random.default_rng(0)
    index = faiss.index_binary_factory(64, f"BIVF{lists}")
    tiles = sum(map(len, pieces))
    index.train(octets(np.concatenate([rng.choice(p, 40 * lists * len(p) // tiles) for p in pieces])))
    centroids = index.quantizer.reconstruct_n(0, lists).view(np.uint64).ravel()
    for codes in pieces:
        assigned = nearest_centroids(codes, centroids)
        index.add_core(len(codes), faiss.swig_ptr(octets(codes)), None, faiss.swig_ptr(assigned))
    return index


@numba.njit(nogil=True)
def vote(bits, tiles, starts, count):
    """The slides with the least summed distance to the codes, taking the worst one found where unknown."""
    votes, last = np.zeros(len(starts), np.int64), np.full(len(starts), -1)
    for code in range(len(bits)):
        found = np.count_nonzero(tiles[code] >= 0)
        for rank in range(found):
            slide = np.searchsorted(starts, tiles[code, rank], "right") - 1
            if last[slide] != code:
                votes[slide] += bits[code, found - 1] + 1 - bits[code, rank]
                last[slide] = code
    voted = votes.nonzero()[0]
    return voted[np.argsort(-votes[voted], kind="mergesort")[:count]]


class Contest(Archive):
    """An archive in which FAISS finds the query codes' neighbours. The slides they vote for are ranked."""

    def __init__(self, bench):
        super().__init__(bench.store)
        self.bench = bench
        self.parts, ids = open_parts(bench.store)
        self.owners = np.concatenate([np.full(len(part.shard), n) for n, part in enumerate(self.parts)])
        self.slots = np.concatenate([np.arange(len(part.shard)) for part in self.parts])
        self.ids = np.array(ids)[np.concatenate([part.slides for part in self.parts])]
        firsts = np.cumsum([0] + [len(part.shard.arrays.codes) for part in self.parts])
        self.starts = np.concatenate(
            [p.shard.slides[CODES, :-1] + n for p, n in zip(self.parts, firsts, strict=False)]
        )
        self.team = Team(THREADS)
        self.indexes = {}
        # Past 10^8 tiles, memory holds one IVF index and no multi-hash.
        self.names = ["ivf-16384"] if bench.tiles > 10**8 else ["ivf-1024", "ivf-4096", "multi-hash"]

    def index(self, name):
        path = self.bench.folder / f"{name}.faiss"
        if not path.exists():
            pieces = [part.shard.whole("codes") for part in self.parts]
            faiss.write_index_binary(build(name, pieces), str(path))
        if name not in self.indexes:
            self.indexes[name] = faiss.read_index_binary(str(path))
        return self.indexes[name]

    def propose(self, query, name, width, neighbours, query_codes, ranked):
        index, codes = self.index(name), query.codes[query.tissue]
        setattr(index, "nflip" if name == "multi-hash" else "nprobe", width)
        sample = codes[np.linspace(0, len(codes) - 1, min(query_codes, len(codes))).astype(int)]
        return vote(*index.search(octets(sample), neighbours), self.starts, ranked)

    def distances(self, query, limit, setting):
        """The hits' distances. The ranking is told the true 20th distance, which can only speed it up."""
        self._find = lambda _, request, __: self.find(request, limit, setting)
        return [hit.distance for hit in self.search(query, k=K, proposals="index")]

    def find(self, request, limit, setting):
        slides = self.propose(request.query, *setting)
        top = Top(request, None)
        scan = Scan(request, top, self.team)

        def rank(task):
            windows = scan.rank(self.parts[task[0]], task[1], (limit, 2**31))
            top.add(hits_of(windows))

        owners, slots = self.owners[slides], self.slots[slides]
        owned = [(n, slots[owners == n]) for n in set(owners.tolist())]
        tasks = [(n, own[i::THREADS].copy()) for n, own in owned for i in range(min(THREADS, len(own)))]
        self.team.each(rank, tasks)
        return top.found()

    def survey(self, side, queries):
        """For each setting, the CPU time to propose, and the recall at each number of slides ranked."""
        # The scan's best 200 hits include the ties for 20th place.
        wanted = [
            [slide for slide, bits in hits if bits <= hits[K - 1][1]] for hits in self.bench.truth(side, 200)
        ]
        rows = []
        faiss.omp_set_num_threads(1)
        for name in self.names:
            widths = FLIPS if name == "multi-hash" else PROBES
            self.propose(queries[0], name, widths[0], 32, 1, 1)
            for query_codes in sorted({min(count, side * side) for count in QUERY_CODES}):
                for neighbours in NEIGHBOURS:
                    for width in widths:
                        setting, start = (name, width, neighbours, query_codes), time.thread_time()
                        proposed = [self.ids[self.propose(query, *setting, RANKED[-1])] for query in queries]
                        cpu_ms = 1000 * (time.thread_time() - start) / len(queries)
                        places = [dict(zip(ids.tolist(), range(len(ids)), strict=True)) for ids in proposed]
                        ranks = [
                            [at.get(s, np.inf) for s in hits] for at, hits in zip(places, wanted, strict=True)
                        ]
                        recalls = [np.mean([min(np.less(r, n).sum(), K) / K for r in ranks]) for n in RANKED]
                        rows.append((setting, cpu_ms, recalls))
                        if cpu_ms > (4 + side) * (self.bench.tiles / 5e7) ** 0.5:
                            break
        return rows

    def fastest(self, side, queries, target):
        """The median time, recall and setting of the quickest of the three likeliest settings."""
        path = self.bench.folder / f"faiss-survey-{side}.json"
        if not path.exists():
            path.write_text(json.dumps(self.survey(side, queries)))
        slide_ms = 0.03 * max(side * side / 32, 1)
        costs = [
            (cpu_ms + ranked * slide_ms, (*setting, ranked))
            for setting, cpu_ms, recalls in json.loads(path.read_text())
            for ranked in [n for n, recall in zip(RANKED, recalls, strict=True) if recall >= target][:1]
        ]
        results = []
        for (_, setting), threads in product(sorted(costs)[:3], {1, THREADS}):
            faiss.omp_set_num_threads(threads)
            times, found = [], []
            for query, truth in zip(queries, self.bench.truth(side), strict=True):
                start = time.perf_counter()
                found.append(self.distances(query, truth[-1][1], setting))
                times.append(1000 * (time.perf_counter() - start))
            words = "{}, width {}, {} neighbours of {} codes, {} slides".format(*setting)
            results.append((np.median(times), self.bench.recall(side, found), words))
        return min(results, default=(np.nan, np.nan, "no setting tried reaches it"))
