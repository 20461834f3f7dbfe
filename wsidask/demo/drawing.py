"""Synthetic H&E-like slides. They come from no patient and are fit for no diagnosis."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from wsidask.demo.section import Array, Section
from wsidask.demo.tissues import PAINTERS, TISSUES
from wsidask.errors import InputError
from wsidask.region import Region
from wsidask.storage import Location

_TILE_PX = 256
_WIDTH_PX, _HEIGHT_PX = 11 * _TILE_PX, 9 * _TILE_PX
_BORDER_PX = 3 * _TILE_PX
_MARKED_SLIDES = 9
_DIAGNOSES = {
    "glands": "adenoma (synthetic)",
    "tumour": "carcinoma (synthetic)",
    "lymphoid": "lymphoid hyperplasia (synthetic)",
    "stroma": "fibrosis (synthetic)",
}
# Each slide's main tissue, and the tissue along one of its edges.
_SLIDES = (
    ("glands", "stroma"),
    ("tumour", "fat"),
    ("lymphoid", "fat"),
    ("stroma", "fat"),
    ("glands", "fat"),
    ("tumour", "stroma"),
    ("lymphoid", "stroma"),
    ("glands", "stroma"),
    ("stroma", "fat"),
    ("tumour", "stroma"),
    ("lymphoid", "fat"),
    ("glands", "fat"),
)


@dataclass(frozen=True)
class DemoArchive:
    """A folder of slides, their table, and a query: a box (x, y, width, height) within one tissue."""

    slides: Path
    table: Path
    query_slide: str
    query_box: tuple[int, int, int, int]
    query_diagnosis: str
    query_tissue: str
    like: tuple[Region, ...]
    """Marks of the query's tissue, simulated from what was drawn. Some slides have no mark."""
    unlike: tuple[Region, ...]


def draw_archive(folder: Path, seed: int = 0) -> DemoArchive:
    """Write twelve slides at 1 µm/px to `folder/slides`, and their diagnoses to `folder/cases.csv`."""
    slides, table = folder / "slides", folder / "cases.csv"
    slides.mkdir(parents=True, exist_ok=True)
    rows = ["slide,patient,diagnosis"]
    for number, (main, border) in enumerate(_SLIDES, 1):
        name = _name(number)
        write_slide(slides / name, _draw_slide(main, border, np.random.default_rng([seed, number])), mpp=1.0)
        rows.append(f"{name},synthetic-patient-{number:02},{_DIAGNOSES[main]}")
    table.write_text("\n".join(rows) + "\n", encoding="utf-8")
    middle = (4 * _TILE_PX, 3 * _TILE_PX, 3 * _TILE_PX, 3 * _TILE_PX)
    sought = _SLIDES[0][0]
    marks = [(Region(_name(n), *middle), main) for n, (main, _) in enumerate(_SLIDES[:_MARKED_SLIDES], 1)]
    like, unlike = (tuple(mark for mark, main in marks if (main == sought) == kind) for kind in (True, False))
    return DemoArchive(slides, table, _name(1), middle, _DIAGNOSES[sought], sought, like, unlike)


def draw_tissue(kind: str, width_px: int, height_px: int, seed: int = 0) -> NDArray[np.uint8]:
    """An RGB picture, at 1 µm/px, filled with one of `TISSUES`."""
    if kind not in TISSUES:
        raise InputError(f"there is no tissue {kind!r}; choose from {', '.join(TISSUES)}")
    return _section(kind, width_px, height_px, np.random.default_rng(seed)).photograph()


def write_slide(path: Location, rgb: NDArray[np.uint8], mpp: float | None) -> None:
    """Write a pyramidal TIFF of JPEG tiles, each level a quarter as wide. It states `mpp`, unless None."""
    levels: list[Array] = [rgb]
    while max(levels[-1].shape[:2]) > 2 * _TILE_PX and min(levels[-1].shape[:2]) >= 4:
        levels.append(cv2.resize(levels[-1], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA))
    with tifffile.TiffWriter(path) as tiff:
        for depth, level in enumerate(levels):
            tiff.write(
                level,
                photometric="rgb",
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                compressionargs={"level": 85},
                subfiletype=1 if depth else 0,
                resolution=(1e4 / mpp / 4**depth,) * 2 if mpp else None,
                resolutionunit="centimeter" if mpp else None,
                description="Synthetic slide drawn by wsidask",
                metadata=None,
                maxworkers=1,
            )


def _name(number: int) -> str:
    return f"synthetic-{number:02}.tiff"


def _section(kind: str, width_px: int, height_px: int, rng: np.random.Generator) -> Section:
    section = Section(width_px, height_px, rng)
    PAINTERS[kind](section)
    return section


def _draw_slide(main: str, border: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    section = _section(main, _WIDTH_PX, _HEIGHT_PX, rng)
    edge = _section(border, _BORDER_PX, _HEIGHT_PX, rng)
    y = np.linspace(0, _HEIGHT_PX, 400)
    front = np.stack([_BORDER_PX * (0.8 + 0.2 * _ripple(y / _HEIGHT_PX * np.pi, rng)), y], axis=1)
    inside = edge.mask([np.vstack([front, [(0, _HEIGHT_PX), (0, 0)]])]) > 0
    side = np.s_[:, :_BORDER_PX] if rng.random() < 0.5 else np.s_[:, : -_BORDER_PX - 1 : -1]
    np.copyto(section.haematoxylin[side], edge.haematoxylin, where=inside)
    np.copyto(section.eosin[side], edge.eosin, where=inside)

    angles = np.linspace(0, 2 * np.pi, 900, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    radius = (0.89 + 0.1 * _ripple(angles, rng)) / np.linalg.norm(circle, ord=3, axis=1)
    outline = (1 + radius[:, None] * circle) * section.size / 2
    section.paint(~section.mask([outline]), 0, 0)
    return section.photograph(stain_variation=0.1)


def _ripple(angles: Array, rng: np.random.Generator) -> Array:
    """An uneven periodic curve between -1 and 1."""
    orders = np.arange(3, 70)[:, None]
    waves = np.sin(orders * angles + rng.uniform(0, 2 * np.pi, orders.shape)) / orders**1.4
    return np.asarray(waves.sum(axis=0) / np.abs(waves.sum(axis=0)).max())
