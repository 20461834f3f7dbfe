"""On any host: whether it can do its part of indexing and searching."""

import platform
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from wsidask.encoding import Model
from wsidask.errors import SlideError, SlideSetupError, StoreError, WsidaskError
from wsidask.ingest.decoders import isolated
from wsidask.slides import Pixels, SlideFile, digest, open_slide
from wsidask.storage import StorageOptions, redact
from wsidask.store import manifest as manifests
from wsidask.store.objects import UNFINISHED, Objects
from wsidask.version import __version__

CHECK_SECONDS = 300
CODECS = ("jpeg", "jpeg2000", "lzw", "zlib", "zstd", "webp", "png")
_PACKAGES = ("dask", "distributed", "numpy", "numba", "zarr", "fsspec", "s3fs", "tifffile")
_CODEC_PACKAGES = ("imagecodecs", "simplejpeg", "pillow", "opencv-python-headless")


class Finding(NamedTuple):
    state: Literal["ok", "warning", "fault"]
    detail: str
    observed: Any = None
    """What must come out the same on every host."""
    tolerance: float = 0.02
    """The share by which features may differ from those of another host."""


type Check = Callable[[], Finding]


@dataclass(frozen=True, repr=False)
class Exam:
    checks: dict[str, Check]

    def __call__(self, _worker: object = None) -> dict[str, Finding]:
        """Run the checks side by side. One that hangs, as on a dead mount, is left behind."""
        found = dict.fromkeys(self.checks, Finding("fault", f"it did not finish in {CHECK_SECONDS} s"))

        def run(name: str) -> None:
            found[name] = attempt(self.checks[name])

        threads = [threading.Thread(target=run, args=[name], daemon=True) for name in self.checks]
        deadline = time.monotonic() + CHECK_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(deadline - time.monotonic())
        return dict(found)


def attempt(check: Check) -> Finding:
    try:
        return check()
    except Exception as error:
        kind = "" if isinstance(error, WsidaskError) else f"{type(error).__name__}: "
        return Finding("fault", " ".join(redact(f"{kind}{error}").split()))


def versions() -> Finding:
    found = {"wsidask": __version__, "python": platform.python_version()}
    for package in (*_PACKAGES, *_CODEC_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return Finding("ok", ", ".join(map(" ".join, found.items())), found)


def codecs() -> Finding:
    with isolated(_broken_codecs) as steps:
        broken = list(steps)
    if broken:
        return Finding("fault", f"cannot decode {', '.join(broken)}; install wsidask's dependencies again")
    return Finding("ok", f"decoded {', '.join(CODECS)}")


def weights(model: Model) -> Finding:
    tiles = _pattern(model.input_px)[None]
    unfitted = model.learns_from_tiles and not model.arrays
    features = model.observe(tiles) if unfitted else model.features(tiles)
    found = Finding("ok", f"{model.recipe.encoder} loaded and encoded a tile", None if unfitted else features)
    # In 8 bits or on a GPU, each host's foundation model may be a cosine of 0.99 from float32.
    return found._replace(tolerance=0.2) if model.slow and not model.learns_from_tiles else found


def slides(files: Sequence[SlideFile], options: StorageOptions | None) -> Finding:
    """Read a little of each file. Damage is the slide's own affair, and no fault of the host."""
    digests, damaged = {}, []
    for file in files:
        try:
            with isolated(partial(_read_a_little, file, options)) as steps:
                for step in steps:
                    digests[file.url] = step
        except SlideSetupError as error:
            return Finding("fault", f"{file.url}: {error}")
        except SlideError as error:
            damaged.append(f"{file.url}: {error}")
    if damaged:
        return Finding("warning", "; ".join(damaged), digests)
    return Finding("ok", f"read {', '.join(file.url.rpartition('/')[2] for file in files)}", digests)


def store_read(objects: Objects) -> Finding:
    if not manifests.exists(objects):
        return Finding("ok", f"there is no store at {objects.url} yet", False)
    return Finding("ok", f"read version {manifests.latest(objects).version} of {objects.url}", True)


def store_write(objects: Objects, mark: str | None) -> Finding:
    """`mark` is the key of an object that the client wrote, which shows whether the place is shared."""
    if mark and objects.read(mark) is None:
        raise StoreError(
            f"this host does not see what the client writes to {objects.url}; use shared storage"
        )
    folder = scratch_key()
    objects.create(f"{folder}/probe", b"first")
    try:
        if objects.create(f"{folder}/probe", b"second"):
            raise StoreError(f"{objects.url} ignores conditional writes, so it could lose commits")
    finally:
        objects.delete(folder)
    return Finding("ok", "wrote, read and deleted an object")


def scratch_key() -> str:
    """A key that a store's readers and writers pass over."""
    return UNFINISHED + uuid.uuid4().hex


def _pattern(side_px: int) -> Pixels:
    y, x = np.mgrid[:side_px, :side_px] / 20
    waves = np.dstack([np.sin(x), np.cos(y), np.sin(x + y)])
    return np.asarray(50 * waves + (190, 110, 170), np.uint8)


def _broken_codecs() -> Iterator[str]:
    """Write a slide with each codec and read it back, at full and at reduced size."""
    import tifffile

    pattern = _pattern(256)

    def decodes(path: Path, codec: str) -> bool:
        with suppress(Exception):
            tifffile.imwrite(path, pattern, photometric="rgb", tile=(256, 256), compression=codec)
            with open_slide(path) as slide:
                full, reduced = (slide.read_region(0, 0, 256, 256, side, side) for side in (256, 64))
            errors = full.astype(int) - pattern, reduced.astype(int) - pattern[2::4, 2::4]
            return all(np.abs(error).mean() < 6 for error in errors)
        return False

    with tempfile.TemporaryDirectory() as folder:
        yield from (codec for codec in CODECS if not decodes(Path(folder, f"{codec}.tiff"), codec))


def _read_a_little(file: SlideFile, options: StorageOptions | None) -> Iterator[str]:
    with open_slide(file, options) as slide:
        yield digest(file, options)
        slide.read_region(slide.width_px // 2, slide.height_px // 2, 256, 256, 256, 256)
