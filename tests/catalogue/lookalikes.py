"""Slides that differ only where the digest does not sample."""

import io
import os
from functools import cache

import tifffile

import wsidask
from tests.slides.writers import write_tiff
from wsidask.demo import draw_tissue

SIZE = 1 << 20


@cache
def tissue_of(number):
    return draw_tissue(("glands", "lymphoid", "stroma")[number % 3], 256, 256, number)


@cache
def lookalike(number):
    """One uncompressed tile, which lies between the digest's first two windows."""
    file = io.BytesIO()
    about = {"description": "." * 10_000, "resolution": (1e4, 1e4), "resolutionunit": 3, "metadata": None}
    tifffile.imwrite(file, tissue_of(number), tile=(256, 256), **about)
    return file.getvalue().ljust(SIZE, b"\0")


def write_lookalike(path, number, renew=False):
    """All get the same time, as from an archive, unless `renew`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lookalike(number))
    if not renew:
        os.utime(path, (0, 0))
    return path


def holders(archive, number, folder):
    """The slides in which a search finds exactly this tissue."""
    if not (reference := folder / f"reference-{number}.tiff").exists():
        write_tiff(reference, tissue_of(number))
    codes = archive.query(wsidask.Region(reference)).matrix
    return [hit.entry for hit in archive.search(codes, k=99, proposals="scan") if hit.distance == 0]
