"""Search speed, recall and size on a simulated archive, beside FAISS. Needs the `bench` extra.

    python scripts/bench_search.py FOLDER [PART...]

FOLDER keeps the stores, the scan's answers and FAISS's indexes, so a second run only measures.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from simulate import FIRST_OUTSIDER, TYPES, Simulator

import wsidask

K = 20
QUERIES = {1: 50, 2: 50, 4: 50, 8: 25, 16: 12}
SIMULATOR = Simulator(seed=1)


@cache
def queries(side):
    return SIMULATOR.queries(side, QUERIES[side])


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


def build(store, slides):
    start = time.process_time()
    wsidask.index_codes(SIMULATOR.archive(slides), store)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    return {"cpu_s": time.process_time() - start, "peak_mb": peak_mb}


class Bench:
    """One simulated archive, and the scan's answers on it."""

    def __init__(self, folder, slides):
        self.slides, self.folder = slides, folder / str(slides)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store = self.folder / "store.zarr"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            self.built = remembered(
                self.folder / "built.json", lambda: pool.submit(build, self.store, slides).result()
            )
        self.archive = wsidask.open(self.store).load()
        self.tiles = self.archive.status()["tiles"]
        self._truth = {}
        self.scan_ms = cache(self._scan_ms)

    def truth(self, side, k=K):
        """For each query, the slide and distance of the scan's hits."""

        def scan():
            found = (self.archive.search(query, k=k, proposals="scan") for query in queries(side))
            return [[(hit.slide_id, hit.distance) for hit in hits] for hits in found]

        if (side, k) not in self._truth:
            self._truth[side, k] = remembered(self.folder / f"truth-{side}-{k}.json", scan)
        return self._truth[side, k]

    def recall(self, side, distances):
        """Recall@20 of each query's distances. A tie with the scan's last hit counts as found."""
        pairs = zip(distances, self.truth(side), strict=True)
        return np.mean([min(sum(bits <= truth[-1][1] for bits in found), K) / K for found, truth in pairs])

    def measure(self, side, **options):
        """Warm times, recall and the route taken."""
        self.truth(side)
        self.archive.search(queries(side)[-1], k=K, **options)
        times, found = timed(lambda query: self.archive.search(query, k=K, **options), queries(side))
        recall = self.recall(side, [[hit.distance for hit in hits] for hits in found])
        return times, recall, "/".join(sorted({hits.route for hits in found}))

    def _scan_ms(self, side):
        times = timed(
            lambda query: self.archive.search(query, proposals="scan"), queries(side)[: 24 // side + 2]
        )
        return times[0].mean()


def routes(benches):
    """Both routes, and what auto does, at every size."""
    print(" slides query index: median ms  p95 ms  recall   auto: route  median ms  recall   scan: mean ms")
    for bench in benches:
        for side in QUERIES:
            times, recall, _ = bench.measure(side, proposals="index")
            auto_times, auto_recall, route = bench.measure(side, proposals="auto")
            print(
                f"{bench.slides:7,} {side:2}x{side:<2} {np.median(times):16.1f}"
                f" {np.percentile(times, 95):7.1f} {recall:7.3f} {route:>13} {np.median(auto_times):10.1f}"
                f" {auto_recall:7.3f} {bench.scan_ms(side):15.1f}"
            )


def effort(benches):
    """Time against recall for 4x4 queries."""
    for value in 0.1, 0.25, 0.5, 1, 2, 4:
        times, recall, _ = benches[-1].measure(4, proposals="index", effort=value)
        print(f"effort {value:4}: median {np.median(times):5.1f} ms, recall {recall:.3f}")


def flat(benches):
    """Against FAISS's flat scan, which only finds the query codes' neighbours."""
    import faiss_rivals

    bench = benches[-1]
    flat_ms = faiss_rivals.flat_ms(bench, {side: queries(side) for side in QUERIES})
    for side, theirs in flat_ms.items():
        index, scan = np.median(bench.measure(side, proposals="index")[0]), bench.scan_ms(side)
        print(
            f"{side:2}x{side:<2} IndexBinaryFlat {theirs:8.0f} ms; index {index:6.1f} ms"
            f" ({theirs / index:4.0f}x); scan {scan:6.0f} ms ({theirs / scan:4.1f}x)"
        )


def rivals(bench):
    """Against FAISS's fastest index in front of the same ranking, each tuned to the same recall."""
    import faiss_rivals

    contest = faiss_rivals.Contest(bench)
    for side in QUERIES:
        efforts = [bench.measure(side, proposals="index", effort=e) for e in (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)]
        for target in sorted({0.95, round(min(efforts[-1][1], 0.99), 3)}):
            reached = [(np.median(times), recall) for times, recall, _ in efforts if recall >= target - 5e-4]
            ours, recall = min(reached, default=(np.nan, np.nan))
            theirs, their_recall, setting = contest.fastest(side, queries(side), target - 5e-4)
            print(
                f"{side:2}x{side:<2} recall {target:.3f}: index {ours:5.1f} ms ({recall:.3f}),"
                f" FAISS {theirs:6.1f} ms ({their_recall:.3f}), {theirs / ours:4.1f}x  {setting}"
            )


def scheduler(benches):
    """Through a scheduler with two workers, from one client and from sixteen."""
    from distributed import Client, LocalCluster

    bench, options = benches[-1], {"k": K, "proposals": "index"}

    def ask(archive, batch):
        times, found = timed(lambda query: archive.search(query, **options), batch)
        return times, [[(hit.slide_id, hit.x, hit.y, hit.distance) for hit in hits] for hits in found]

    def as_client(_):
        with Client(cluster.scheduler_address, set_as_default=False) as client:
            return ask(wsidask.open(bench.store, client=client), queries(4)[:10])[1]

    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        remote = wsidask.open(bench.store, client=client).load()
        for side in QUERIES:
            ask(remote, queries(side)[:2])
            (here, expected), (there, found) = ask(bench.archive, queries(side)), ask(remote, queries(side))
            print(
                f"{side:2}x{side:<2} in process {np.median(here):5.1f} ms, through the scheduler"
                f" {np.median(there):5.1f} ms; same hits: {found == expected}"
            )
        expected = ask(bench.archive, queries(4)[:10])[1]
        with ThreadPoolExecutor(16) as pool:
            right = sum(found == expected for found in pool.map(as_client, range(16)))
        print(f"{right} of 16 clients got the same hits")


def size(benches):
    """The store, which is also what a search maps into memory, and its building."""
    for bench in benches:
        stored = sum(file.stat().st_size for file in bench.store.rglob("*") if file.is_file())
        print(
            f"{bench.slides:7,} slides, {bench.tiles:11,} tiles: {stored / bench.tiles:.1f} bytes a tile;"
            f" simulated and built in {bench.built['cpu_s']:.0f} CPU s"
            f" with a peak of {bench.built['peak_mb']:.0f} MB"
        )


def cold(benches):
    """The command line, from start to exit, with the files in the page cache."""
    bench = benches[-1]
    row, column = np.argwhere(SIMULATOR.slide(7).tissue)[500].tolist()
    box = f"{256 * column},{256 * row},1024,1024"
    command = [
        Path(sys.executable).with_name("wsidask"),
        "search",
        bench.store,
        "--slide",
        "slide-000007",
        "--box",
        box,
    ]
    times = timed(lambda _: subprocess.run(command, check=True, capture_output=True), range(4))[0]
    print(f"median {np.median(times[1:]) / 1000:.2f} s")


def whole(benches):
    """Whole slides of mixed tissue as queries. A hit's worth is the share of tissue types in common."""

    def shares(number):
        types, parts = SIMULATOR.types(number)
        return np.bincount(types, parts, TYPES)

    def averaged(matrix):
        bits = np.unpackbits(matrix.codes[matrix.tissue].view(np.uint8)).reshape(-1, 64)
        return np.packbits(bits.mean(axis=0) > 0.5).view(np.uint64)[0]

    def worth(found):
        pairs = zip(numbers, found, strict=True)
        return np.mean(
            [np.minimum(shares(query), shares(hit)).sum() for query, hits in pairs for hit in hits]
        )

    numbers = [n for n in range(FIRST_OUTSIDER, FIRST_OUTSIDER + 60) if len(SIMULATOR.types(n)[0]) > 1][:30]
    slides = [SIMULATOR.slide(number) for number in numbers]
    for bench in benches:
        times, found = timed(lambda slide, archive=bench.archive: archive.search(slide, whole=True), slides)
        codes = remembered(
            bench.folder / "averaged.json",
            lambda bench=bench: [
                int(averaged(bench.archive.codes(row.slide_id))) for row in bench.archive.slides()
            ],
        )
        codes = np.array(codes, np.uint64)
        nearest = [np.bitwise_count(codes ^ averaged(slide)).argsort(kind="stable")[:K] for slide in slides]
        ours = [[int(hit.slide_id.removeprefix("slide-")) for hit in hits] for hits in found]
        print(
            f"{bench.slides:7,} slides: median {np.median(times):4.0f} ms; tissue in common"
            f" {worth(ours):.3f}, against {worth(nearest):.3f} by one averaged code a slide"
        )


PARTS = {part.__name__: part for part in (size, routes, effort, whole, cold, scheduler, rivals, flat)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--slides", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument(
        "--rival-slides", type=int, default=100_000, help="the archive for FAISS's approximate indexes"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)
    bench = cache(lambda slides: Bench(options.folder, slides))
    for name in options.parts or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}")
        PARTS[name](
            bench(options.rival_slides) if name == "rivals" else [bench(n) for n in sorted(options.slides)]
        )


if __name__ == "__main__":
    main()
