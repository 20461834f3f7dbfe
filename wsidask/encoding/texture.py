"""The default encoder: rotation-invariant statistics of filter responses in optical density."""

import cv2
import numpy as np

from wsidask.encoding.encoder import Encoder, Features, Tiles
from wsidask.recipe import Recipe

DENSITY = -np.log((np.arange(256, dtype=np.float32) + 4) / 259)


class Texture(Encoder):
    version = "0"

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        return {"input_px": str(recipe.tile_px // 2 if recipe.tile_px >= 192 else recipe.tile_px)}

    def features(self, tiles: Tiles) -> Features:
        return np.array([_describe(tile) for tile in tiles], np.float32).reshape(len(tiles), 81)


def _describe(tile: Tiles) -> Features:
    image = cv2.LUT(tile, DENSITY)
    parts = []
    for _ in range(3):
        red, green, blue = cv2.split(image)
        grey = red + green + blue
        bend = cv2.Laplacian(grey, cv2.CV_32F)
        slope = cv2.magnitude(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
        channels = np.stack([grey, red - green, blue - green, slope, bend, np.abs(bend)]).reshape(6, -1)
        covariance = np.cov(channels) + 1e-5 * np.eye(6)
        deviation = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(deviation, deviation)
        parts += [correlation[np.triu_indices(6, 1)], np.log(deviation), channels.mean(1) / deviation / 4]
        image = cv2.pyrDown(image)
    return np.concatenate(parts).astype(np.float32)
