"""Time the catalogue's work at scale: removing by stem, amending, and a rerun that finds nothing to do.

    python scripts/bench_catalogue.py FOLDER --slides 100000

The slides are empty files with catalogue entries, so only bookkeeping is timed. Each time should grow no
faster than the number of slides.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

import wsidask
from wsidask.catalogue.entry import Entry
from wsidask.demo import draw_tissue, write_slide
from wsidask.slides import discover
from wsidask.store.objects import Objects
from wsidask.store.writer import Change, Writer


def build(folder: Path, count: int) -> pd.DataFrame:
    """A store with one real slide and `count` that borrow its entry. Returns their table."""
    shutil.rmtree(folder, ignore_errors=True)
    (slides := folder / "slides").mkdir(parents=True)
    write_slide(slides / "real.tiff", draw_tissue("glands", 512, 512), 1.0)
    real = wsidask.index(slides, folder / "store", workers=1, progress=False).entry("real.tiff")
    stems = [f"case-{number:07}" for number in range(count)]
    for stem in stems:
        (slides / f"{stem}.svs").touch()
    read = {name: getattr(real, name) for name in ("mpp", "stated_mpp", "width_px", "height_px", "scenes")}
    blank = Entry(slide_id="", url="", state="empty", **read)
    entries = [
        replace(blank, slide_id=Path(file.url).name, url=file.url, stamp=file.stamp, digest=f"{number:032x}")
        for number, file in enumerate(discover([slides]))
        if file.url != real.url
    ]
    Writer(Objects(folder / "store")).commit(lambda: Change(put=entries))
    return pd.DataFrame({"slide": stems, "patient": [f"p{n // 2}" for n in range(count)], "grade": "low"})


def timed(what: str, work: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    print(
        f"{what:40} {time.perf_counter() - wall:7.2f} s, {time.process_time() - cpu:7.2f} s of CPU",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="where to build the store")
    parser.add_argument("--slides", type=int, default=100_000)
    arguments = parser.parse_args()
    table = build(folder := arguments.folder.absolute() / "catalogue-bench", arguments.slides)
    archive, stems = wsidask.open(folder / "store"), list(table["slide"][::50])
    timed("amend every slide", lambda: archive.metadata(table))
    timed("rerun", lambda: wsidask.index(folder / "slides", archive.url))
    timed("rerun with the table", lambda: wsidask.index(folder / "slides", archive.url, metadata=table))
    timed(f"remove {len(stems):,} slides by stem", lambda: archive.remove(stems))
    timed("rerun after that", lambda: wsidask.index(folder / "slides", archive.url))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
