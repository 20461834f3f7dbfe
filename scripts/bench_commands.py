"""Time commands from start to exit, and public calls once warm, on any store.

    python scripts/bench_commands.py STORE

The store is first copied beside itself by hard links, because some of the commands change it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import wsidask


def timed(title, action):
    started = time.perf_counter()
    result = action()
    print(f"| {title} | {time.perf_counter() - started:.3f} s |", flush=True)
    return result


def main(original, folder):
    store = shutil.copytree(original, folder / "store", copy_function=os.link)
    open_archive = wsidask.open
    archive = timed("`wsidask.open`", lambda: open_archive(store))
    rows = timed("`archive.slides`", archive.slides)
    table = folder / "cases.csv"
    table.write_text("slide,diagnosis\n" + "".join(f"{r.slide_id},d{n % 3}\n" for n, r in enumerate(rows)))
    entry = archive.entry(max(rows[:50], key=lambda row: row.tiles).slide_id)
    tissue = archive.codes(entry.slide_id).tissue.nonzero()
    y, x = (int(axis[len(axis) // 2] * entry.cell_px) for axis in tissue)
    box = f"{x},{y},{4 * entry.cell_px},{4 * entry.cell_px}"
    timed("`archive.codes`", lambda: archive.codes(entry.slide_id))
    timed("`archive.refresh`", archive.refresh)

    for title, *arguments in [
        ("--help", "--help"),
        ("status", "status", store),
        ("metadata", "metadata", store, table),
        ("slides", "slides", store),
        ("search", "search", store, "--slide", entry.slide_id, "--box", box),
        (
            "search --where",
            "search",
            store,
            "--slide",
            entry.slide_id,
            "--box",
            box,
            "--where",
            "diagnosis=d1",
        ),
        ("search, whole slide", "search", store, "--slide", entry.slide_id),
        (
            "evaluate --sizes 4 --queries 20 --scans 2",
            "evaluate",
            store,
            "--sizes=4",
            "--queries=20",
            "--scans=2",
        ),
        ("verify", "verify", store),
        ("remove", "remove", store, entry.slide_id),
        ("compact --now", "compact", store, "--now"),
    ]:
        command = [sys.executable, "-m", "wsidask", *map(str, arguments)]
        timed(f"`{title}`", lambda: subprocess.run(command, check=True, capture_output=True))  # noqa: B023


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).parent) as scratch:
        main(sys.argv[1], Path(scratch))
