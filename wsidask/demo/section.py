"""A piece of synthetic tissue as densities of haematoxylin and eosin, at 1 µm/px, and ways to paint it."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

_MARGIN_PX = 12
_TURNS = 16
_SIZES = (0.82, 1.0, 1.2)
# Rows are red, green and blue; columns are haematoxylin and eosin.
_ABSORPTION = np.array([[0.78, 0.11], [1.08, 0.80], [0.44, 0.34]])
_GLASS = np.array([244, 243, 246])


class Section:
    """Two planes of bytes, in which 100 is a strong stain. Places are rows of (x, y)."""

    def __init__(self, width_px: int, height_px: int, rng: np.random.Generator) -> None:
        self.size = (width_px, height_px)
        self.rng = rng
        self.haematoxylin: Array = np.zeros((height_px, width_px), np.uint8)
        self.eosin: Array = np.zeros((height_px, width_px), np.uint8)

    def noise(self, grain_px: float, mean: float, spread: float) -> Array:
        """A plane that varies smoothly about a mean."""
        width, height = self.size
        coarse = self.rng.standard_normal((int(height / grain_px) + 2, int(width / grain_px) + 2), np.float32)
        coarse = np.clip(mean + spread * coarse, 0, 255).astype(np.uint8)
        plane = cv2.resize(coarse, None, fx=grain_px, fy=grain_px, interpolation=cv2.INTER_CUBIC)
        return np.ascontiguousarray(plane[:height, :width])

    def scatter(self, spacing_px: float, chance: Array | None = None) -> Array:
        """Places on a shaken hexagonal grid, thinned by a plane of chances out of 255."""
        width, height = self.size
        x, y = np.meshgrid(np.arange(0.0, width, spacing_px), np.arange(0, height, 0.87 * spacing_px))
        x[::2] += spacing_px / 2
        places = np.stack([x.ravel(), y.ravel()], axis=1)
        places += self.rng.uniform(-0.36 * spacing_px, 0.36 * spacing_px, places.shape)
        if chance is None:
            return places
        return np.asarray(places[self.rng.uniform(0, 255, len(places)) < self.at(chance, places)])

    def at(self, plane: Array, places: Array) -> Array:
        """The values of a plane of any resolution that covers the section."""
        last = np.array(plane.shape[::-1]) - 1
        x, y = np.clip(places * (last + 1) / self.size, 0, last).astype(np.intp).T
        return np.asarray(plane[y, x])

    def compartments(self, spacing_px: float, rounding: int) -> list[Array]:
        """Outlines that pack the section: Voronoi cells with their corners cut `rounding` times."""
        pad = int(2 * spacing_px)
        width, height = self.size[0] + 2 * pad, self.size[1] + 2 * pad
        centres = Section(width, height, self.rng).scatter(spacing_px)
        centres = centres[self.rng.random(len(centres)) < 0.85] - pad
        voronoi = cv2.Subdiv2D((-2 * pad, -2 * pad, width + 2 * pad, height + 2 * pad))
        voronoi.insert(centres.tolist())
        outlines = []
        for facet, centre in zip(*voronoi.getVoronoiFacetList([]), strict=True):
            outline = np.asarray(facet, np.float64)
            if np.abs(outline - centre).max() < pad:
                for _ in range(rounding):
                    step = (np.concatenate([outline[1:], outline[:1]]) - outline) / 4
                    outline = np.hstack([outline + step, outline + 3 * step]).reshape(-1, 2)
                outlines.append(outline)
        return outlines

    def mask(self, outlines: Sequence[Array]) -> Array:
        """A plane that is 255 inside the outlines."""
        plane = np.zeros_like(self.eosin)
        for outline in outlines:
            cv2.fillPoly(plane, [(outline * 8).astype(np.int32)], (255,), shift=3)
        return plane

    def paint(self, mask: Array, haematoxylin: Array | int, eosin: Array | int) -> None:
        """Replace both stains under a mask."""
        for plane, density in (self.haematoxylin, haematoxylin), (self.eosin, eosin):
            cv2.copyTo(np.full_like(plane, density) if isinstance(density, int) else density, mask, plane)

    def ovals(
        self,
        places: Array,
        length_px: float,
        width_px: float,
        density: float,
        angles: Array | None = None,
        hollow: float = 0.0,
    ) -> Array:
        """A plane of speckled ovals of varied size. A `hollow` one is paler inside its rim."""
        width, height = self.size
        stride = width + 2 * _MARGIN_PX
        plane = np.zeros((height + 2 * _MARGIN_PX) * stride, np.uint8)
        if angles is None:
            angles = self.rng.uniform(0, np.pi, len(places))
        turns = np.rint(angles / np.pi * _TURNS).astype(int) % _TURNS
        sprites = turns * len(_SIZES) + self.rng.integers(len(_SIZES), size=len(places))
        sprites[((places < 0) | (places >= self.size)).any(axis=1)] = -1
        starts = (places.astype(np.intp) + _MARGIN_PX) @ (1, stride)
        y, x = np.mgrid[-_MARGIN_PX : _MARGIN_PX + 1, -_MARGIN_PX : _MARGIN_PX + 1]
        for sprite in range(_TURNS * len(_SIZES)):
            turn, size = divmod(sprite, len(_SIZES))
            turned = (x + 1j * y) * np.exp(-1j * np.pi * turn / _TURNS) * 2 / _SIZES[size]
            radius = np.hypot(turned.real / length_px, turned.imag / width_px)
            cover = np.clip((1 - radius) * width_px / 2 + 0.5, 0, 1)
            shade = (1 - hollow * (radius < 0.72)) * self.rng.normal(1, 0.1 + hollow / 2, radius.shape)
            values = np.clip(density * self.rng.uniform(0.75, 1.2) * cover * shade, 0, 255).astype(np.uint8)
            pixels = starts[sprites == sprite, None] + (y * stride + x)[cover > 0]
            plane[pixels] = np.maximum(plane[pixels], values[cover > 0])
        return plane.reshape(-1, stride)[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]

    def add_nuclei(self, nuclei: Array) -> None:
        cv2.add(self.haematoxylin, nuclei, self.haematoxylin)

    def photograph(self, stain_variation: float = 0.0) -> NDArray[np.uint8]:
        """The RGB picture by the Beer-Lambert law, with each stain's strength off by up to a given share."""
        strengths = 1 + self.rng.uniform(-stain_variation, stain_variation, 2)
        stains = cv2.GaussianBlur(cv2.merge([self.haematoxylin, self.eosin]), (3, 3), 0.55)
        haematoxylin, eosin = cv2.split(stains)
        transmission = np.exp(-np.arange(256) / 90)
        channels = [
            cv2.LUT(cv2.addWeighted(haematoxylin, h, eosin, e, 0), (light * transmission).astype(np.uint8))
            for (h, e), light in zip(_ABSORPTION * strengths, _GLASS, strict=True)
        ]
        return np.asarray(cv2.merge(channels), np.uint8)
