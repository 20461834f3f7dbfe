"""Seeded tiles that look somewhat like stained nuclei, and models fitted on them."""

import cv2
import numpy as np

from wsidask.encoding import Model
from wsidask.encoding.texture import STAINS
from wsidask.recipe import Recipe


def tissue(side, seed, radius=3.0, haematoxylin=1.0, eosin=1.0):
    """Arithmetic and a frozen generator alone, so that the pixels are the same with any library release."""
    random = np.random.RandomState(seed)
    y, x = np.mgrid[:side, :side]
    nuclei = np.zeros((side, side))
    for row, column, size in random.rand(int(side**2 / radius**2 / 25) + 1, 3):
        nuclei += np.exp(
            -((((y - row * side) ** 2 + (x - column * side) ** 2) / (radius * (0.7 + size)) ** 2) ** 2)
        )
    fibres = 0.3 + 0.1 * np.sin(x * random.rand() + y * random.rand()) + 0.03 * random.rand(side, side)
    density = (
        haematoxylin * np.minimum(nuclei, 1.3)[..., None] * STAINS[0] + eosin * fibres[..., None] * STAINS[1]
    )
    return np.rint(250 * np.exp(-density)).astype(np.uint8)


def batch(side, count):
    return np.array([tissue(side, seed, radius=2 + seed % 4) for seed in range(count)])


def fitted(tiles, **recipe):
    model = Model.create(Recipe(tile_px=tiles.shape[1], **recipe))
    if model.learns_from_tiles:
        model = model.fit_encoder(model.observe(tiles))
    return model.fit_hasher(model.features(tiles), np.arange(len(tiles)))


def through_jpeg(tile, quality):
    encoded = cv2.imencode(".jpg", tile[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)
