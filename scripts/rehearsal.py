"""What the rehearsals share: a sandbox of Linux namespaces, slides, and a check that nothing was lost."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
SIDE_PX = 768
_INSIDE = "WSIDASK_REHEARSAL_FOLDER"
_STARTED = time.monotonic()


def sandbox(programs, limit_s):
    """Run this script again with its own network, mounts and processes, and return its scratch folder.

    The sandbox has no route out. All that runs in it ends when the script does, or after `limit_s`.
    """
    if _INSIDE in os.environ:
        run("mount", "-t", "tmpfs", "none", "/run")
        run("ip", "link", "set", "lo", "up")
        return Path(os.environ[_INSIDE])
    missing = [name for name in ("unshare", "ip", *programs) if not shutil.which(name)]
    if missing or os.geteuid():
        sys.exit(f"this needs root and these programs: {', '.join(missing or programs)}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DASK_"))}
    with tempfile.TemporaryDirectory(prefix="wsidask-rehearsal-") as folder:
        settings = {
            **dict.fromkeys([_INSIDE, "HOME", "TMPDIR", "WSIDASK_CACHE"], folder),
            **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        spaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = ["unshare", *spaces, sys.executable, *sys.argv]
        try:
            status = subprocess.run(
                command, env=inherited | settings, timeout=limit_s, check=False
            ).returncode
        except subprocess.TimeoutExpired:
            status = f"the rehearsal did not finish in {limit_s} s"
        for log in sorted(filter(Path.is_file, Path(folder).glob("logs/*"))) if status else ():
            print(f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-15:], sep="\n")
    sys.exit(status)


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def start(log, *command, **options):
    log.parent.mkdir(exist_ok=True)
    with log.open("a") as file:
        return subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)


def say(message):
    print(f"{time.monotonic() - _STARTED:4.0f} s  {message}", flush=True)


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.1)
    return result


def draw_slides(folder, count):
    """Different slides that are all tissue, cut from a few synthetic pictures."""
    from wsidask.demo import draw_tissue, write_slide

    pictures = [draw_tissue(kind, 2 * SIDE_PX, 2 * SIDE_PX) for kind in ("glands", "lymphoid", "stroma")]
    corners = np.random.default_rng(0).integers(0, SIDE_PX, (count, 2))
    folder.mkdir()
    paths = [folder / f"slide-{number:03}.tiff" for number in range(count)]
    for number, (path, (y, x)) in enumerate(zip(paths, corners, strict=True)):
        write_slide(path, pictures[number % 3][y : y + SIDE_PX, x : x + SIDE_PX].copy(), 1.0)
    return paths


def check_nothing_lost(archive, paths):
    """The archive holds these slides and no others, each with the codes that its pixels give here and now."""
    states = {row.slide_id: row.state for row in archive.slides()}
    expected = {path.name: "indexed" for path in paths}
    assert states == expected, sorted(states.items() ^ expected.items())
    for path in paths:
        stored, fresh = archive.codes(path.name), archive.search(image=path, k=1).query.matrix
        assert np.array_equal(stored.tissue, fresh.tissue), path.name
        assert np.array_equal(stored.codes[stored.tissue], fresh.codes[fresh.tissue]), path.name
    assert archive.verify() == []
    say(f"all {len(paths)} slides have the codes that encoding them here gives; the store is sound")
