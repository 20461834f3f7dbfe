"""How long a report of 20 hits takes, and how soon the viewer shows them after a rectangle is drawn.

python scripts/bench_views.py FOLDER     (WSIDASK_TEST_DATA names the real data; FOLDER keeps the slides)
"""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import median

import mosaic
import numpy as np

import wsidask
from wsidask.views import write_report
from wsidask.views.viewer import serving

sys.path.append(str(Path(__file__).parents[1]))
from tests.views.browsing import chromium, drag_box, visiting

SIDE_PX = 2048
HITS = 20
ALL_SHOWN = f"""() => {{
    const pictures = [...document.querySelectorAll("#hits img:not(.old)")];
    return pictures.length === {HITS} && pictures.every((img) => img.complete && img.naturalWidth);
}}"""


def time_report(archive, slide, box, file):
    hits = archive.search(slide=slide, box=box, k=HITS)
    started = time.perf_counter()
    write_report(hits, file)
    seconds = time.perf_counter() - started
    assert file.read_text("utf-8").count('alt="Hit ') == HITS
    return seconds


def time_viewer(page, box):
    """From letting go of the mouse button until every hit's picture has loaded."""
    page.evaluate("document.querySelectorAll('#hits img').forEach((picture) => picture.classList.add('old'))")
    drag_box(page, *box)
    started = time.perf_counter()
    page.mouse.up()
    while not page.evaluate(ALL_SHOWN):
        time.sleep(0.01)
        assert time.perf_counter() < started + 60, "the hits never appeared"
    return time.perf_counter() - started


def tell(name, seconds, target):
    print(f"{name}: median {median(seconds):.2f} s, slowest {max(seconds):.2f} s (target: under {target} s)")


def build_archive(folder, slides):
    """Slides of 10 x 7 mm at 0.5 µm/px, each a different mosaic of real fields."""
    data = os.environ["WSIDASK_TEST_DATA"]
    paths = [mosaic.build(folder / f"mosaic-{n}.svs", data, size_mm=(10, 7), seed=n) for n in range(slides)]
    archive = wsidask.index(paths, folder / "archive.zarr")
    entry, tiles = archive.entry(paths[0]), archive.status()["tiles"]
    print(f"{slides} slides of {entry.width_px} x {entry.height_px} px, {tiles:,} tiles")
    return archive


def random_query(archive, random, sides_px=(SIDE_PX, SIDE_PX)):
    """A slide's id, and a box in its tissue."""
    entry = archive.entry(random.choice(sorted(archive.entries)).item())
    x, y = (random.uniform(0.2, 0.4, 2) * (entry.width_px, entry.height_px)).round().tolist()
    return entry.slide_id, (x, y, *sides_px)


def main(folder, slides, queries):
    archive, random = build_archive(folder, slides), np.random.default_rng(0)
    slides, boxes = zip(*(random_query(archive, random) for _ in range(queries)), strict=True)
    tell("report", [time_report(archive, slides[0], box, folder / "report.html") for box in boxes], 2)
    with (
        serving(archive, port=0, state=folder / "state") as viewer,
        chromium() as browser,
        visiting(browser, f"{viewer.link}#{slides[0]}") as page,
    ):
        tell("viewer", [time_viewer(page, box) for box in boxes], 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--slides", type=int, default=16)
    parser.add_argument("--queries", type=int, default=7)
    main(**vars(parser.parse_args()))
