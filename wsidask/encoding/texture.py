"""The default encoder: how rotation-invariant filter responses vary together, at three scales."""

import numba
import numpy as np

from wsidask.encoding.encoder import Encoder, Features, Matrix, Tiles, halved
from wsidask.encoding.filters import Plane, average, deviation, differentiate, f32, halve, moments, smooth
from wsidask.recipe import Recipe

DENSITY = -np.log((np.arange(256) + 6) / 261).astype(f32)
"""Optical density by intensity. The offset keeps noise in the darkest pixels small."""
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The red, green and blue densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001)."""
LEVELS, RESPONSES = 3, 13
SHAPES, HUE = slice(3, 12), 12
NOISE = 2e-6
"""About the variance that rounding to 8 bits leaves in a response."""


class Texture(Encoder):
    whitening = 0.6

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        return halved(recipe)

    def features(self, tiles: Tiles) -> Features:
        colour, contrast, means, covariance = _measure(tiles)
        covariance += NOISE * np.eye(RESPONSES)
        # Hue counts only where density does not explain it: how much it does depends on the laboratory.
        explained = covariance[..., HUE, :1] / covariance[..., 0, :1]
        covariance[..., HUE, :] -= explained * covariance[..., 0, :]
        covariance[..., HUE] -= explained * covariance[..., 0]
        deviations = np.sqrt(np.diagonal(covariance, axis1=2, axis2=3))
        correlation = covariance / deviations[..., None] / deviations[..., None, :]
        strengths = [
            means[..., SHAPES].reshape(-1, LEVELS * 9) + np.sqrt(NOISE),
            deviations[:, 0, :HUE],
            deviations[:, 1],
            deviations[:, 2],
        ]
        stains = (colour[:, :, None] * np.linalg.inv(STAINS)).sum(1)
        parts = [
            _logarithm(correlation[:, 0, :HUE, :HUE]),
            0.5 * _logarithm(correlation[:, 1]),
            0.2 * np.log(np.hstack(strengths) / (contrast[:, None] + 0.01)),
            stains * (0.75, 0.75, 1.5),
        ]
        return np.hstack(parts).astype(f32)


def _logarithm(correlation: Matrix) -> Matrix:
    """The upper triangles of the matrices' logarithms, between which Euclidean distance is meaningful."""
    values, vectors = np.linalg.eigh(correlation)
    logarithm: Matrix = (vectors * np.log(np.maximum(values, 0) + 0.01)[:, None]) @ vectors.swapaxes(1, 2)
    return logarithm[:, *np.triu_indices(correlation.shape[1])]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _measure(tiles: Tiles) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Each tile's mean densities and contrast, and at each level its responses' means and covariance."""
    count, side = tiles.shape[:2]
    colour, contrast = np.zeros((count, 3)), np.zeros(count)
    means, covariance = np.zeros((count, LEVELS, RESPONSES)), np.zeros((count, LEVELS, RESPONSES, RESPONSES))
    room = np.empty(RESPONSES * side * side, f32)
    for tile in range(count):
        density, hue = _separate(tiles[tile], colour[tile])
        contrast[tile] = deviation(density.ravel())
        for level in range(LEVELS):
            density, inner = smooth(density), len(density) - 2
            responses = room[: RESPONSES * inner * inner].reshape(RESPONSES, inner, inner)
            _respond(density, hue, responses)
            # JPEG keeps little colour at the finest level, so hue is left out there.
            used = responses.reshape(RESPONSES, -1)[: RESPONSES if level else HUE]
            moments(used, means[tile, level], covariance[tile, level])
            density, hue = halve(density), smooth(halve(hue))
    return colour, contrast, means, covariance


@numba.njit(cache=True, nogil=True, fastmath=True)
def _separate(tile: Tiles, colour: Matrix) -> tuple[Plane, Plane]:
    """The density of JPEG's luma, and red less green density, which tells haematoxylin from eosin."""
    side = len(tile)
    density, hue = np.empty((side, side), f32), np.empty((side, side), f32)
    for y in range(side):
        row = tile[y].ravel()
        reds = greens = blues = f32(0)
        for x in range(side):
            red, green, blue = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            density[y, x] = DENSITY[(77 * red + 150 * green + 29 * blue + 128) >> 8]
            hue[y, x] = DENSITY[red] - DENSITY[green]
            reds, greens, blues = reds + DENSITY[red], greens + DENSITY[green], blues + DENSITY[blue]
        colour[0] += reds / density.size
        colour[1] += greens / density.size
        colour[2] += blues / density.size
    return density, hue


@numba.njit(cache=True, nogil=True, fastmath=True)
def _respond(density: Plane, hue: Plane, out: Plane) -> None:
    """Fill in the responses of the inner pixels. Loops with few outputs compile to vector instructions."""
    inner, zero = len(density) - 2, f32(0)
    mean, margin = average(density.ravel()), f32(0.7) * deviation(density.ravel())
    jet = np.empty((4, inner), f32)
    for y in range(inner):
        differentiate(density, y + 1, jet)
        for x in range(inner):
            value = density[y + 1, x + 1] - mean
            out[0, y, x] = value
            out[1, y, x] = max(value - margin, zero)  # dense
            out[2, y, x] = max(-value - margin, zero)  # pale
        for x in range(inner):
            slope, curvature, elongation = jet[0, x], jet[1, x], jet[2, x]
            out[3, y, x] = slope
            out[4, y, x] = elongation
            out[5, y, x] = max(-curvature, zero)  # denser than its surroundings
            out[6, y, x] = max(-curvature - elongation, zero)  # a blob
            out[7, y, x] = max(curvature - elongation, zero)  # a hole
        for x in range(inner):
            along_contour, up_slope = jet[1, x] - jet[3, x], jet[1, x] + jet[3, x]
            out[8, y, x] = max(-along_contour, zero)  # a convex outline
            out[9, y, x] = max(along_contour, zero)  # a concave outline
            out[10, y, x] = max(-up_slope, zero)  # the shoulder of an edge
            out[11, y, x] = max(up_slope, zero)  # its foot
        for x in range(inner):
            out[HUE, y, x] = hue[y + 1, x + 1]
