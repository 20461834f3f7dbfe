"""Drawn tiles on which a quicker way to run a model is held to the plain way before it is used."""

from typing import Any

import cv2
import numpy as np

from wsidask.encoding.encoder import Tiles

LEAST_COSINE = 0.99
_SIDE_PX = 224
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)
"""The optical densities of haematoxylin and eosin in red, green and blue."""


def probe_tiles(seed: int) -> Tiles:
    """Two tiles of dark nuclei in pink fibres: large ones amid glass, and small crowded ones."""
    random = np.random.default_rng(seed)

    def noise(across: float, down: float) -> Any:
        blurred = cv2.GaussianBlur(random.normal(size=(_SIDE_PX,) * 2), (0, 0), across, sigmaY=down)
        return blurred / blurred.std()

    tiles = []
    for size, rarity, gaps in (4, 1.1, 0), (2, 0.6, -1.5):
        nuclei = np.clip(3 * (noise(size, size) - rarity), 0, 1) * (1.4 + 0.25 * noise(1, 1))
        fibres = np.clip(0.45 + 0.15 * noise(size, 1) + 0.15 * noise(12, 12), 0, None)
        density = np.stack([0.15 + nuclei + 0.1 * noise(1, 1), fibres], -1) @ _STAINS
        tissue = np.clip(4 * (noise(16, 16) - gaps), 0, 1)[..., None]
        tiles.append(245 * np.exp(-density.clip(0) * tissue))
    return np.array(tiles).astype(np.uint8)


def agree(found: Any, expected: Any) -> bool:
    """Whether each row of one tensor has at least `LEAST_COSINE` with the same row of the other."""
    cosines = (found * expected).sum(1) / (found.norm(dim=1) * expected.norm(dim=1))
    return bool((cosines >= LEAST_COSINE).all())
