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
from tests.views.browsing import chromium, drag_box, settle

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


def main(folder, slides, queries):
    content = mosaic.build(folder / "mosaic.svs", os.environ["WSIDASK_TEST_DATA"]).read_bytes()
    paths = [folder / f"copy-{number}.svs" for number in range(slides)]
    for number, path in enumerate(paths):
        if not path.exists():
            path.write_bytes(content + bytes(number))  # Identical files would be indexed once.
    archive = wsidask.index(paths, folder / "archive.zarr")
    entry = archive.entry(paths[0])
    corners = np.random.default_rng(0).uniform(0.2, 0.4, (queries, 2)) * (entry.width_px, entry.height_px)
    boxes = [(x, y, SIDE_PX, SIDE_PX) for x, y in corners.tolist()]
    print(f"{slides} slides of {entry.width_px} x {entry.height_px} px, {archive.status()['tiles']:,} tiles")
    tell("report", [time_report(archive, entry.slide_id, box, folder / "report.html") for box in boxes], 2)
    with serving(archive, port=0) as viewer, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 860})
        page.goto(f"{viewer.link}#{entry.slide_id}")
        settle(page)
        tell("viewer", [time_viewer(page, box) for box in boxes], 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--slides", type=int, default=8)
    parser.add_argument("--queries", type=int, default=7)
    main(**vars(parser.parse_args()))
