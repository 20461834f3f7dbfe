"""Search speed, recall and size on a simulated archive, beside FAISS. Needs the `bench` extra.

    python scripts/bench_search.py FOLDER [PART...] [--slides N] [--queries N]
    python scripts/bench_search.py STORE real

FOLDER keeps the store, the scan's answers and FAISS's index, so a second run only measures.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from simulate import FIRST_OUTSIDER, Simulator

import wsidask
from wsidask.matrix import CodeMatrix
from wsidask.search import Cap, Part, Request, Shard, pack, search_parts
from wsidask.search.estimates import ESTIMATE, SLIDE, estimate
from wsidask.search.works import Works

K = 20
KINDS = "ordinary", "rare", "alien"
SHARES = {1: 2, 2: 1, 3: 1, 4: 1, 8: 0.4, 16: 0.2}  # of --queries, for each side: large scans are slow
SIMULATOR = Simulator(seed=1, lesions=24)


def remembered(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def timed(call, arguments):
    """Each call's milliseconds, and each call's result."""
    times, results = [], []
    for argument in arguments:
        start = time.perf_counter()
        results.append(call(argument))
        times.append(1000 * (time.perf_counter() - start))
    return np.array(times), results


def scores(founds, truths):
    """Recall and the share of best hits found, from distances. A tie with the scan's last hit counts."""
    pairs = [(found.hits["distance"], truth) for found, truth in zip(founds, truths, strict=True)]
    recall = np.mean([np.sum(found <= truth[-1]) / len(truth) for found, truth in pairs])
    return recall, np.mean([len(found) and found[0] == truth[0] for found, truth in pairs])


def build(store, slides):
    start = time.process_time()
    wsidask.index_codes(SIMULATOR.archive(slides), store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "cpu_s": time.process_time() - start,
        "peak_mb": peak / 2 ** (20 if sys.platform == "darwin" else 10),
    }


class Bench:
    """One simulated archive, and the scan's answers on it."""

    def __init__(self, options):
        self.options, self.folder = options, options.folder / str(options.slides)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store = self.folder / "store.zarr"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            self.built = remembered(
                self.folder / "built.json", lambda: pool.submit(build, self.store, options.slides).result()
            )
        self.archive = wsidask.open(self.store).load()
        self.source = self.archive.source
        self.everything = self.source.snapshot.tiles > 0
        self.queries = cache(
            lambda kind, side: SIMULATOR.queries(side, round(options.queries * SHARES[side]), kind)
        )

    def search(self, query, eligible=None, **options):
        return self.source.search(
            Request(query=query, **options), self.everything if eligible is None else eligible
        )

    def truth(self, kind, side):
        """For each query, the slide and distance of the scan's best 60 hits, which include ties for 20th."""

        def scan(query):
            return self.search(query, k=3 * K, route="scan").hits[["slide", "distance"]].tolist()

        return [
            remembered(self.folder / f"truth-{kind}-{side}-{number}.json", lambda query=query: scan(query))
            for number, query in enumerate(self.queries(kind, side))
        ]

    def measure(self, kind, side, search):
        """Each query's time, then recall@20, the share of best hits found, and the results."""
        truths, queries = self.truth(kind, side), self.queries(kind, side)
        search(queries[-1])
        times, founds = timed(search, queries)
        return times, *scores(founds, [[bits for _, bits in truth[:K]] for truth in truths]), founds

    def cells(self):
        return product(self.options.kinds, self.options.sides)


def recall(bench):
    """Default searches against the scan."""
    print("kind     query queries recall best hit   exact   median ms  mean ms")
    for kind, side in bench.cells():
        times, share, best, founds = bench.measure(kind, side, bench.search)
        scanned = np.mean([found.exact for found in founds])
        print(
            f"{kind:8} {side:2}x{side:<2} {len(times):7} {share:6.3f} {best:8.3f} {scanned:7.0%}"
            f" {np.median(times):11.1f} {times.mean():8.1f}"
        )


def scan(bench):
    """The scan, beside each cell's slowest search; and `archive.search`, which also makes the rows."""
    for kind, side in bench.cells():
        queries = bench.queries(kind, side)
        slowest = queries[timed(bench.search, queries)[0].argmax()]
        (default, scanned), _ = timed(lambda route, q=slowest: bench.search(q, route=route), ["auto", "scan"])
        print(f"{kind:8} {side:2}x{side:<2} slowest {default:6.0f} ms, its scan {scanned:6.0f} ms")
    for side in bench.options.sides:
        queries = bench.queries("ordinary", side)
        bench.archive.search(queries[0])
        print(
            f"{side:2}x{side:<2} archive.search {np.median(timed(bench.archive.search, queries)[0]):.1f} ms"
        )


def options(bench):
    """Recall of 3 x 3 queries with filters, caps, many hits, another distance, and of whole slides."""
    numbers = np.arange(len(bench.everything), dtype=np.int32)
    cases = {
        "half of the slides": {"eligible": numbers % 2 == 0},
        "a tenth of the slides": {"eligible": numbers % 10 == 0},
        "1 a patient, 2 a site": {"caps": (Cap(numbers // 4, 1), Cap(numbers % 23, 2))},
        "k = 1": {"k": 1},
        "k = 1,000": {"k": 1000},
        "inter-near": {"distance": "inter-near"},
        "whole slides": {"whole": True},
    }
    regions = [query for kind in bench.options.kinds for query in bench.queries(kind, 3)]
    slides = [SIMULATOR.slide(FIRST_OUTSIDER + number) for number in range(bench.options.queries)]
    for name, given in cases.items():
        queries = slides if "whole" in given else regions
        times, founds = timed(lambda query, given=given: bench.search(query, **given), queries)
        scan_times, truths = timed(
            lambda query, given=given: bench.search(query, route="scan", **given), queries
        )
        share, best = scores(founds, [truth.hits["distance"] for truth in truths])
        print(
            f"{name:22} recall {share:.3f}, best hit {best:.3f},"
            f" median {np.median(times):6.1f} ms against the scan's {np.median(scan_times):6.0f}"
        )


def unsmooth(bench):
    """Recall among 5 million of the archive's codes, shuffled so that neighbours are unrelated."""
    rng = np.random.default_rng(0)
    [parts] = bench.source.over_shards(lambda parts, *_: parts, bench.everything)
    codes = np.concatenate([part.shard.whole("codes")[: 5 * 10**6] for part in parts[:4]])
    codes = rng.permutation(codes)[: 5 * 10**6].reshape(-1, 50, 50)
    part = Part(Shard(pack(map(CodeMatrix, codes[10:]))), np.arange(len(codes) - 10, dtype=np.int32))
    for side in 1, 2, 4:
        shuffled = [
            CodeMatrix(rng.choice(codes[:10].ravel(), (side, side))) for _ in range(bench.options.queries)
        ]
        for name, queries in ("shuffled", shuffled), ("ordinary", bench.queries("ordinary", side)):
            founds = [search_parts([part], Request(query=query)) for query in queries]
            truths = [search_parts([part], Request(query=query, route="scan")) for query in queries]
            share, best = scores(founds, [truth.hits["distance"] for truth in truths])
            exact = np.mean([found.exact for found in founds])
            print(f"{name} {side}x{side} recall {share:.3f}, best hit {best:.3f}, exact {exact:.0%}")


def turned(bench):
    """Long queries, at their own angle and at all."""
    for rows, columns in (2, 4), (2, 8), (4, 16):
        squares = SIMULATOR.queries(16, bench.options.queries)
        queries = [
            square[:rows, :columns] for square in squares if square.tissue[:rows, :columns].mean() > 0.7
        ]
        plain, every = (
            timed(lambda q, turn=turn: bench.search(q, turn=turn), queries)[0] for turn in (False, True)
        )
        print(
            f"{rows}x{columns:<2} plain {np.median(plain):6.1f} ms, turned {np.median(every):6.1f} ms:"
            f" {np.median(every) / np.median(plain):.1f}x, and {every.sum() / plain.sum():.1f}x in total"
        )


def rivals(bench):
    """Against FAISS's IVF index in front of the same ranking, tuned for each cell to the same recall."""
    import faiss_rivals

    rival = faiss_rivals.Rival(bench)
    print(f"{rival.index.nlist:,} lists")
    for kind, side in bench.cells():
        timed(bench.search, bench.queries(kind, side))  # FAISS's index may have pushed pages out of memory
        times, share, *_ = bench.measure(kind, side, bench.search)
        light, light_share, *_ = bench.measure(kind, side, partial(bench.search, effort=0.3))
        theirs, their_share, setting = rival.fastest(kind, side, min(share, 0.995))
        print(
            f"{kind:8} {side:2}x{side:<2} wsidask {np.median(times):6.1f} ms ({share:.3f}),"
            f" at effort 0.3 {np.median(light):6.1f} ms ({light_share:.3f});"
            f" FAISS {theirs:6.1f} ms ({their_share:.3f}): {theirs / np.median(times):4.1f}x  {setting}"
        )


def scheduler(bench):
    """Through a scheduler with two workers, from one client and from sixteen."""
    from distributed import Client, LocalCluster

    def ask(archive, queries):
        source = archive.source
        times, founds = timed(lambda query: source.search(Request(query=query), bench.everything), queries)
        return np.median(times), [found.hits.tolist() for found in founds]

    def as_client(_):
        with Client(cluster.scheduler_address, set_as_default=False) as client:
            return ask(wsidask.open(bench.store, client=client), bench.queries("rare", 4)[:5])[1]

    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        remote = wsidask.open(bench.store, client=client).load()
        for side in bench.options.sides:
            queries = bench.queries("ordinary", side)
            ask(remote, queries[:2])
            (here, expected), (there, found) = ask(bench.archive, queries), ask(remote, queries)
            print(
                f"{side:2}x{side:<2} in process {here:5.1f} ms,"
                f" by workers {there:5.1f}; same: {found == expected}"
            )
        expected = ask(bench.archive, bench.queries("rare", 4)[:5])[1]
        with ThreadPoolExecutor(16) as pool:
            print(f"{sum(found == expected for found in pool.map(as_client, range(16)))} of 16 clients agree")


def size(bench):
    """The store, which is also what a search maps into memory, and its building."""
    stored = sum(file.stat().st_size for file in bench.store.rglob("*") if file.is_file())
    tiles = bench.source.snapshot.tiles.sum()
    print(
        f"{tiles:,} tiles of {stored / tiles:.1f} bytes;"
        f" simulated and built in {bench.built['cpu_s']:.0f} CPU s"
        f" with a peak of {bench.built['peak_mb']:.0f} MB"
    )


def cold(bench):
    """The command line, from start to exit, with the files in the page cache."""
    row, column = np.argwhere(SIMULATOR.slide(7).tissue)[500].tolist()
    command = [sys.executable, "-m", "wsidask", "search", bench.store, "--slide", "slide-000007"]
    command += ["--box", f"{256 * column},{256 * row},1024,1024"]
    times = timed(lambda _: subprocess.run(command, check=True, capture_output=True), range(4))[0]
    print(f"median {np.median(times[1:]) / 1000:.2f} s")


def real(store):
    """Recall on a real store's codes, less each query's slide: by the stop rule, and at fixed shares."""
    archive, rng = wsidask.open(store), np.random.default_rng(0)
    matrices = [archive.codes(row.slide_id) for row in archive.slides() if row.tiles]
    whole = Part(Shard(pack(matrices)), np.arange(len(matrices), dtype=np.int32))
    lists = len(whole.shard.lists.list_centroids)
    print(f"{len(whole.shard.lists.posting_codes):,} tiles in {lists} lists")
    for side in 1, 2, 4, 8:
        founds, truths, seen = [], [], {share: [] for share in (0.01, 0.03, 0.1)}
        while len(founds) < 100:
            own = int(rng.integers(len(matrices)))
            row, column = rng.integers(0, np.maximum(np.subtract(matrices[own].shape, side) + 1, 1))
            query = matrices[own][row : row + side, column : column + side]
            if query.tiles == side * side:
                part = whole.among(whole.slides != own)
                founds.append(search_parts([part], Request(query=query, route="index")))
                truths.append(search_parts([part], Request(query=query, route="scan")).hits)
                reading = Works(Request(query=query, rough=True)).reading._replace(tiles_per_list=64.0)
                for share, ranked in seen.items():
                    rows = estimate(part, reading, share * lists**0.5)
                    best = rows[rows[:, ESTIMATE].argsort()[: 2 * K], SLIDE]
                    ranked.append(
                        search_parts([whole.among(np.isin(whole.slides, best))], Request(query=query))
                    )
        distances = [truth["distance"] for truth in truths]
        share, best = scores(founds, distances)
        fixed = ", ".join(
            f"{scores(ranked, distances)[0]:.3f} at {part:.0%}" for part, ranked in seen.items()
        )
        print(
            f"{side}x{side} recall {share:.3f}, best hit {best:.3f},"
            f" exact {np.mean([f.exact for f in founds]):.0%};"
            f" with 40 slides ranked: {fixed}"
        )


PARTS = {
    part.__name__: part for part in (size, recall, scan, options, unsmooth, turned, cold, scheduler, rivals)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, "real"], help="all but real by default")
    parser.add_argument("--slides", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=20, help="of each kind, for sides 2 to 4")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--sides", nargs="+", type=int, choices=SHARES, default=list(SHARES))
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    bench = cache(lambda: Bench(given))
    for name in given.parts or PARTS:
        print(f"\n{name}: {PARTS.get(name, real).__doc__}")
        real(given.folder) if name == "real" else PARTS[name](bench())


if __name__ == "__main__":
    main()
