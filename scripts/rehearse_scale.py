"""Index very many tiny slides, to see what the client, the scheduler and the store cost by the slide.

    python scripts/rehearse_scale.py WORK_FOLDER --slides 100000

Every slide is a file of its own, with four tissue tiles of 64 px cut from synthetic tissue.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
from distributed import Client

import wsidask
from wsidask.demo import TISSUES, draw_tissue

SIDE_PX = 128


def draw(folder, count):
    sheets = [draw_tissue(kind, 1024, 1024)[..., ::-1] for kind in TISSUES]
    places = np.random.default_rng(0).integers(0, 1024 - SIDE_PX, (count, 2))
    for number, (y, x) in enumerate(places):
        path = folder / f"{number // 1000:03}" / f"slide-{number:06}.jpg"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), sheets[number % len(sheets)][y : y + SIDE_PX, x : x + SIDE_PX])


def start(stack, *command):
    process = stack.enter_context(psutil.Popen([sys.executable, "-m", *map(str, command)]))
    stack.callback(lambda: process.poll() is None and process.kill())
    return process


def measure(title, command, others):
    """Run a command to its end, and print its time and the peak memory of it and of the other processes."""
    with ExitStack() as stack:
        began, peaks = time.perf_counter(), {}
        client = start(stack, "wsidask", *command)
        while client.poll() is None:
            for name, process in {"client": client, **others}.items():
                with suppress(psutil.Error):
                    peaks[name] = max(peaks.get(name, 0), process.memory_info().rss)
            time.sleep(0.1)
    if client.returncode:
        raise subprocess.CalledProcessError(client.returncode, command)
    memory = ", ".join(f"{name} {peak / 1e6:.0f} MB" for name, peak in peaks.items())
    print(f"{title}: {time.perf_counter() - began:.1f} s; peak memory: {memory}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--slides", type=int, default=100_000)
    asked = parser.parse_args()
    slides, store, file = (
        asked.work / name for name in (f"slides-{asked.slides}", "store", "scheduler.json")
    )
    draw(slides, asked.slides)
    shutil.rmtree(store, ignore_errors=True)
    file.unlink(missing_ok=True)

    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "warning"
    with ExitStack() as stack:
        others = {
            "scheduler": start(stack, "dask", "scheduler", *local, "--port", 0, "--scheduler-file", file)
        }
        for name in ("worker 1", "worker 2"):
            others[name] = start(
                stack, "dask", "worker", *local, "--scheduler-file", file, "--no-nanny", "--nthreads", 1
            )
        with Client(scheduler_file=str(file)) as client:
            client.wait_for_workers(2)
            address = client.scheduler.address
        index = [
            "index",
            slides,
            "--store",
            store,
            "--mpp",
            1,
            "--tile-px",
            64,
            "--mask",
            "none",
            "--scheduler",
            address,
        ]
        measure("first run", index, others)
        measure("rerun with nothing to do", index, {})

    status = wsidask.open(store).status()
    assert (status["indexed"], status["tiles"]) == (asked.slides, 4 * asked.slides), status
    manifests = [path.stat().st_size for path in store.glob("manifests/*/zarr.json")]
    print(f"{len(manifests)} commits, none with a manifest over {max(manifests) / 1e3:.1f} kB")


if __name__ == "__main__":
    main()
