"""Time all of `wsidask index`, start-up and fitting included, beside OpenSlide with OpenCV's SIFT.

    WSIDASK_TEST_DATA=DATA python scripts/bench_indexing.py FOLDER [part ...]

The slides are mosaics of real fields (mosaic.py). An archive is many links to one, read from the page cache.
"""

import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import wsidask
from scripts import mosaic
from scripts.bench_reading import SLIDES, TYPICAL, minio, run_parts, serve_proxy
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, open_slide


class Run(NamedTuple):
    wall_s: float
    cpu_s: float
    tiles: int
    store_bytes: int
    segment_bytes: int

    @property
    def ms(self):
        return 1e3 * self.wall_s / self.tiles

    def __str__(self):
        cores = self.cpu_s / self.wall_s
        return f"{self.tiles:,} tiles in {self.wall_s:.1f} s on {cores:.2f} cores, {self.ms:.2f} ms a tile"


def index(source, *options, workers=1):
    def cpu_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as store:
        command = ["index", source, "--store", store, "--workers", workers, *options]
        before, started = cpu_s(), time.perf_counter()
        subprocess.run([sys.executable, "-m", "wsidask", *map(str, command)], check=True, capture_output=True)
        times, status = (time.perf_counter() - started, cpu_s() - before), wsidask.open(store).status()
        size = sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())
        return Run(*times, status["tiles"], size, status["bytes"])


def copies(path, count):
    folder = path.with_name("archive")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}{path.suffix}").symlink_to(path.resolve())
    return folder


def openslide_and_sift_ms(path, count=400):
    """Reading and describing alone: it is given the mask, and spared the vocabulary, hash and store."""
    import openslide

    cv2.setNumThreads(1)
    with open_slide(path) as slide:
        cell_px = round(Recipe().cell_px(slide.mpp))
        cells = np.argwhere(Tiling(slide, Recipe(), slide.mpp, 256).tissue)
    cells, sift = cells[len(cells) // 2 :][:count], cv2.SIFT_create()
    with openslide.OpenSlide(path) as slide:
        started = time.perf_counter()
        for row, column in cells.tolist():
            rgba = np.asarray(slide.read_region((column * cell_px, row * cell_px), 0, (cell_px, cell_px)))
            grey = cv2.resize(
                cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY), (256, 256), interpolation=cv2.INTER_AREA
            )
            sift.detectAndCompute(grey, None)
        return 1e3 * (time.perf_counter() - started) / len(cells)


def headline(folder, data):
    path = mosaic.build(folder / "typical.svs", data, **TYPICAL)
    archive, rival = copies(path, 24), openslide_and_sift_ms(path)
    one, two = index(archive), index(archive, workers=2)
    print(f"OpenSlide and SIFT: {rival:.1f} ms a tile")
    print(f"one worker: {one}; {rival / one.ms:.1f}x")
    print(f"two workers: {two}; {one.wall_s / two.wall_s:.2f}x one worker")
    print(f"100,000 slides of 5,000 tiles: {one.cpu_s / one.tiles * 5e8 / 3600:.0f} core-hours")


def scales(folder, data):
    """What the default's second scale adds. Runs alternate, and the quickest of each kind counts."""
    for name, shape, count in ("typical.svs", TYPICAL, 8), ("jpeg-0.25.svs", SLIDES["jpeg-0.25.svs"], 40):
        archive = copies(mosaic.build(folder / name, data, **shape), count)
        pairs = [(index(archive, "--tile-mpp", 1), index(archive)) for _ in range(2)]
        one, two = (min(runs, key=lambda run: run.cpu_s) for runs in zip(*pairs, strict=True))
        added = [f"{field} {getattr(two, field) / getattr(one, field) - 1:+.1%}" for field in Run._fields]
        print(f"{count} x {name}: one scale: {one}; two: {', '.join(added)}")


def pictures(folder, data):
    """Folders of distinct small pictures, cut at random from the fields."""
    fields, random = mosaic.read_fields(data)[..., ::-1], np.random.default_rng(0)
    for side_px in 96, 512:
        (pictures := folder / f"pictures-{side_px}").mkdir(exist_ok=True)
        for number, (y, x) in enumerate(
            random.integers(0, np.subtract(fields.shape[:2], side_px), (4000, 2))
        ):
            if not (path := pictures / f"{number}.png").exists():
                cv2.imwrite(str(path), fields[y : y + side_px, x : x + side_px])
        print(f"4,000 PNGs of {side_px} px: {index(pictures, '--mpp', 1, '--tile-px', min(side_px, 256))}")


def formats(folder, data):
    for name, count in ("jpeg-0.25.svs", 60), ("jpeg2000-0.5.svs", 120), ("jpeg-0.5.ndpi", 80):
        print(f"{count} x {name}: {index(copies(mosaic.build(folder / name, data, **SLIDES[name]), count))}")


def encoders(folder, data):
    path = mosaic.build(folder / "jpeg-0.5.svs", data, **SLIDES["jpeg-0.5.svs"])
    for encoder, count in ("histogram", 20), ("cooccurrence", 10), ("sift", 2):
        print(f"{encoder}: {index(copies(path, count), '--encoder', encoder)}")


def bucket(folder, data):
    for count in 12, 48:
        compare_with_bucket(folder, data, count)


def compare_with_bucket(folder, data, count):
    path = mosaic.build(folder / "typical.svs", data, **TYPICAL)
    context = multiprocessing.get_context("spawn")
    with minio() as (fs, endpoint):
        fs.mkdir("slides")
        for number in range(count):
            fs.put_file(str(path), f"slides/{number}.svs")
        pipe, far_end = context.Pipe()
        context.Process(target=serve_proxy, args=(endpoint, far_end), daemon=True).start()
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})  # Or a remote run's other decoders would gain a core.
        local = index(copies(path, count))
        remote = index("s3://slides", "--storage-option", f"endpoint_url={pipe.recv()['endpoint_url']}")
        os.sched_setaffinity(0, cores)
        pipe.send(True)
        requests, size = pipe.recv()
        pipe.send(False)
    print(f"local disk: {local}")
    print(f"S3 with 30 ms added: {remote}; {local.wall_s / remote.wall_s:.0%} of local throughput")
    print(f"a slide, fitting included: {requests / count:.0f} requests, {size / count / 1e6:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, headline, scales, formats, pictures, encoders, bucket)
