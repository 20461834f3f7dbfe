"""How queries from left-out patients are judged, and how long they take. WSIDASK_TEST_DATA names the data.

python scripts/bench_queries.py [--seed N] [--photos FOLDER]
python scripts/bench_queries.py --speed STORE     (a store of simulated slides, as bench_search.py makes)
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import non_tissue
import numpy as np
import pandas as pd
from bench_accuracy import read, zoomed
from sklearn.datasets import load_sample_images

import wsidask
from wsidask.errors import NoTissueError

SIDE, QUERIES = 512, 100


def split(data, name, random):
    """The images to index, and those to query with: a quarter of the patients."""
    paths = sorted(data.glob({"fields": "fields/*/*", "endometrium": "endometrium/*"}[name]))
    patients = np.array([patient_of(path) for path in paths])
    left_out = np.isin(patients, random.permutation(np.unique(patients))[::4])
    return np.array(paths)[~left_out].tolist(), np.array(paths)[left_out].tolist()


def patient_of(path):
    """Osteosarcoma's file names begin with the patient. Any other image stands for a patient of its own."""
    if path.parent.name != "osteosarcoma":
        return path.name
    return "-".join(path.name.split("-")[: 2 if path.name.startswith("Case") else 1])


def crops(paths, random, side=SIDE):
    """Crops that are at least 60% tissue."""
    images, found = [read(path) for path in paths], []
    while len(found) < QUERIES:
        image = images[random.integers(len(images))]
        y, x = random.integers(np.array(image.shape[:2]) - side + 1)
        if ((crop := image[y : y + side, x : x + side].copy()).min(2) < 210).mean() >= 0.6:
            found.append(crop)
    return found


def judge(archive, left_out, photos, random):
    tissue = crops(left_out, random)
    answers = [archive.search(crop, mpp=1.0, k=1) for crop in tissue]
    yield "tissue called foreign", np.mean([hits.foreign for hits in answers])
    yield "right resolution doubted", np.mean(["Another scale" in str(hits.notes) for hits in answers])
    yield "taken for a picture of an indexed slide", np.mean([bool(hits.query.origin) for hits in answers])
    for level in 0.1, 0.25, 0.5, 0.75, 0.9:
        yield f"best hits weaker than {level}", np.mean([hits[0].strength < level for hits in answers])
    retina = [archive.query(zoomed(crop, 2), mpp=1.0) for crop in tissue[: QUERIES // 2]]
    yield (
        "half the right resolution doubted",
        np.mean(["Another scale" in str(query.notes) for query in retina]),
    )
    factors = 2 ** random.uniform(-1, 1, QUERIES // 2)
    found = [archive.query(zoomed(crop, f)) for crop, f in zip(tissue, factors, strict=False)]
    yield "tissue called foreign with no resolution given", np.mean([query.foreign for query in found])
    errors = [query.mpp for query in found] * factors
    for octaves in 0.3, 0.55:
        yield f"magnification within {octaves} octaves", np.mean(np.abs(np.log2(errors)) <= octaves)
    makers = {
        "photographs": lambda n: non_tissue.photograph(random, photos[n % len(photos)], SIDE),
        "text": lambda n: non_tissue.text(random, SIDE),
        "noise": lambda n: non_tissue.noise(random, SIDE),
        "simulated fluorescence": lambda n: non_tissue.fluorescence(random, tissue[n]),
    }
    for kind, make in makers.items():
        yield (
            f"{kind} called foreign",
            np.mean([foreign(archive, make(n), 1.0) for n in range(QUERIES)]),
        )
        unknown = [foreign(archive, make(n), None) for n in range(QUERIES // 4)]
        yield "  with no resolution given", np.mean(unknown)


def foreign(archive, picture, mpp):
    """A picture that is refused as glass counts as missed."""
    try:
        return archive.query(picture, mpp=mpp).foreign
    except NoTissueError:
        return False


def speed(store, data, scratch, random):
    """Simulated codes come with no encoder, so one that was fitted on the fields is lent to them."""
    fitted = wsidask.index(data / "fields", scratch / "fields", mpp=1.0, tile_mpp=1.0, progress=False)
    archive = wsidask.open(store).load()
    archive.source.snapshot.model = fitted.model
    shots = [
        zoomed(read(path), 1.5)[:1080, :1920].copy() for path in sorted(data.glob("fields/brecahad/*"))[:11]
    ]
    slides = random.choice([name for name, entry in archive.entries.items() if entry.tiles > 2000], 21)
    cores = [core_of(archive.codes(name), random) for name in slides.tolist()]
    cases = {
        "screenshot, unknown magnification": (shots, {}),
        "screenshot, given magnification": (shots, {"mpp": 1 / 1.5}),
        "2 x 12 tiles, plain": (cores, {"turn": False}),
        "2 x 12 tiles, turned": (cores, {}),
    }
    for title, (queries, options) in cases.items():
        seconds = []
        for query in [*queries, *queries]:
            start = time.perf_counter()
            archive.search(query, **options)
            seconds.append(time.perf_counter() - start)
        yield f"{title}: s, the first", seconds[0]
        yield f"{title}: s, median", np.median(seconds[len(queries) :])


def core_of(matrix, random):
    cells = random.choice(np.argwhere(matrix.tissue[:-1, :-11]), 50).tolist()
    return max(
        (matrix[row : row + 2, column : column + 12] for row, column in cells), key=lambda core: core.tiles
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--photos", type=Path, help="photographs to use besides scikit-learn's two")
    parser.add_argument("--speed", metavar="STORE")
    options = parser.parse_args()
    if not (data := os.environ.get("WSIDASK_TEST_DATA")):
        parser.error("set WSIDASK_TEST_DATA to the folder of real data")
    photos = load_sample_images().images + [
        read(path) for path in sorted(options.photos.iterdir() if options.photos else [])
    ]
    random = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WSIDASK_CACHE"] = scratch
        if options.speed:
            for title, figure in speed(options.speed, Path(data), Path(scratch), random):
                print(f"{title:<56}{figure:.3f}", flush=True)
            return
        for name in "fields", "endometrium":
            indexed, left_out = split(Path(data), name, random)
            cases = pd.DataFrame({"slide": [p.name for p in indexed], "patient": map(patient_of, indexed)})
            archive = wsidask.index(indexed, Path(scratch, name), metadata=cases, mpp=1.0, progress=False)
            for title, figure in judge(archive, left_out, photos, random):
                print(f"{name + ': ' + title:<56}{figure:.2f}", flush=True)


if __name__ == "__main__":
    main()
