"""How fast a concept is learned and applied, on simulated codes, beside scikit-learn.

python scripts/bench_concept_speed.py STORE [--slides N]

If there is no store at STORE, one of N simulated slides is built there.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from simulate import Simulator
from sklearn import config_context
from sklearn.linear_model import RidgeClassifier
from threadpoolctl import threadpool_limits

import wsidask
from wsidask.archive.version import THREADS

MARKS = 100
RIVAL_SLIDES = 5000


def seconds(work, repeats=3):
    """The median time, after a first call that compiles and checks."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def unpacked(codes):
    return np.unpackbits(codes.view(np.uint8)).reshape(-1, 64).astype(np.float32)


def rival_seconds(archive, like, unlike):
    """scikit-learn over the first slides' codes, which are in memory: a slide at a time on each core."""
    tiles = [[(m := archive.query(hit).matrix).codes[m.tissue] for hit in hits] for hits in (like, unlike)]
    rows = [unpacked(np.concatenate(codes)) for codes in tiles]
    model = RidgeClassifier(50).fit(np.vstack(rows), np.repeat([1, 0], [len(part) for part in rows]))
    matrices = map(archive.codes, list(archive.entries)[:RIVAL_SLIDES])
    slides = [matrix.codes[matrix.tissue] for matrix in matrices]

    def measure(codes):
        with config_context(assume_finite=True, skip_parameter_validation=True):
            scores = model.decision_function(unpacked(codes))
        return np.count_nonzero(scores > 0), scores.argmax()

    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        taken = seconds(lambda: list(pool.map(measure, slides)))
    return taken * archive.status()["tiles"] / sum(map(len, slides))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("--slides", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the simulation")
    options = parser.parse_args()
    simulator = Simulator(options.seed)
    if not options.store.exists():
        wsidask.index_codes(simulator.archive(options.slides), options.store)
    archive = wsidask.open(options.store)
    print("{slides:,} slides, {tiles:,} tiles,".format(**archive.status()), THREADS, "threads")

    query, *others = simulator.queries(3, 6)
    like = archive.search(query, k=MARKS // 2, per_slide=1)
    unlike = [hit for other in others for hit in archive.search(other, k=MARKS // 10, per_slide=1)]
    concept = archive.learn(like, unlike)
    regions = [[hit.to_region() for hit in hits] for hits in (like, unlike)]
    works = {
        f"learn from {MARKS} marks of 3 x 3 tiles": lambda: archive.learn(like, unlike),
        "learn from the same as regions": lambda: archive.learn(*regions),
        "measure": lambda: archive.measure(concept),
        "measure, and make a DataFrame": lambda: archive.measure(concept).to_pandas(),
        "search by concept, 3 x 3 tiles": lambda: archive.search(concept),
        "search by concept, single tiles": lambda: archive.search(concept, size=1),
        "refine with 20 marks": lambda: archive.search(query, like=like[:10], unlike=unlike[::5]),
        "suggest": lambda: archive.suggest(concept),
    }
    times = {name: seconds(work) for name, work in works.items()}
    times[f"scikit-learn, scaled up from {RIVAL_SLIDES:,} slides"] = rival_seconds(archive, like, unlike)
    for name, taken in times.items():
        print(f"{name:<48}{taken:8.3f} s")


if __name__ == "__main__":
    main()
