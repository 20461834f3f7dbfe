"""Small inputs, commands and clusters that many tests use."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np

from wsidask import CodeMatrix

PYTHON = [sys.executable, "-m"]


def random_matrix(seed, rows=6, columns=8):
    rng = np.random.default_rng(seed)
    tissue = rng.random((rows, columns)) < 0.8
    tissue[0, 0] = True
    return CodeMatrix(rng.integers(0, 2**64, (rows, columns), np.uint64), tissue)


def random_slides(numbers, **shape):
    return [(f"slide-{number:03}", random_matrix(number, **shape)) for number in numbers]


def write_slides(folder, numbers, side_px=512, mpp=1.0):
    """Small synthetic slides, all tissue, named by their numbers."""
    from wsidask.demo import draw_tissue, write_slide

    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"slide-{number:03}.tiff" for number in numbers]
    for number, path in zip(numbers, paths, strict=True):
        write_slide(
            path, draw_tissue(("glands", "lymphoid", "stroma")[number % 3], side_px, side_px, number), mpp
        )
    return paths


def all_codes(archive):
    return {row.slide_id: archive.codes(row.slide_id) for row in archive.slides() if row.tiles}


def run_cli(*arguments, **options):
    command = [*PYTHON, "wsidask", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@contextmanager
def started(*command, **options):
    with subprocess.Popen([*PYTHON, *map(str, command)], stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def running_cluster(folder, workers=2):
    """A scheduler and its workers as processes of their own, on loopback."""
    from distributed import Client

    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            started("dask", "scheduler", *local, "--port", 0, "--scheduler-file", file)
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(Client(address, set_as_default=False))

        def add_workers(count, *options):
            expected = len(client.nthreads()) + count
            command = [
                "dask",
                "worker",
                address,
                *local,
                "--no-nanny",
                "--nthreads",
                1,
                "--local-directory",
                folder,
            ]
            added = [stack.enter_context(started(*command, *options)) for _ in range(count)]
            client.wait_for_workers(expected, timeout=120)
            return added

        processes = add_workers(workers) if workers else []
        yield SimpleNamespace(
            address=address, client=client, scheduler=scheduler, workers=processes, add_workers=add_workers
        )
