"""The default encoder: how rotation-invariant filter responses vary together, at three scales."""

import numpy as np

from wsidask.encoding.compilers import compiled, step
from wsidask.encoding.encoder import Encoder, Features, Matrix, Tiles, halved
from wsidask.encoding.filters import Plane, average, deviation, differentiate, f32, halve, moments, smooth
from wsidask.recipe import Recipe

DENSITY = -np.log((np.arange(256) + 6) / 261).astype(f32)
"""Optical density by intensity. The offset keeps noise in the darkest pixels small."""
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The red, green and blue densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001)."""
RESPONSES = (17, 13, 13)
"""By level: 3 of density and 9 of shape, then 5 of broader shape at the finest and hue at the others."""
SHAPE, HUE = 3, 12
NOISE = 2e-6
"""About the variance that rounding to 8 bits leaves in a response."""


class Texture(Encoder):
    whitening = 0.65

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        return halved(recipe)

    def features(self, tiles: Tiles) -> Features:
        colour, contrast, means, covariances = _measure(tiles)
        fine, middle, coarse = (
            covariances[:, level, :count, :count] + NOISE * np.eye(count)
            for level, count in enumerate(RESPONSES)
        )
        middle, coarse = _free_hue(middle), _free_hue(coarse)
        shapes = np.hstack([means[:, 0, SHAPE:], means[:, 1, SHAPE:HUE], means[:, 2, SHAPE:HUE]])
        strengths = np.hstack([shapes + np.sqrt(NOISE), *map(_deviations, (fine, middle, coarse))])
        stains = (colour[:, :, None] * np.linalg.inv(STAINS)).sum(1)
        with_hue = np.triu_indices(RESPONSES[1])[1] == HUE
        parts = [
            _log_correlation(fine),
            np.where(with_hue, 0.25, 0.5) * _log_correlation(middle),
            0.25 * np.log(strengths / (contrast[:, None] + 0.01)),
            2 * stains,
        ]
        return np.hstack(parts).astype(f32)


def _free_hue(covariance: Matrix) -> Matrix:
    """Keep the part of hue that density does not explain. How much it explains depends on the laboratory."""
    explained = covariance[:, HUE, :1] / covariance[:, 0, :1]
    covariance[:, HUE, :] -= explained * covariance[:, 0, :]
    covariance[:, :, HUE] -= explained * covariance[:, :, 0]
    return covariance


def _deviations(covariance: Matrix) -> Matrix:
    return np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), NOISE))


def _log_correlation(covariance: Matrix) -> Matrix:
    """The upper triangles of the correlation matrices' logarithms, which Euclidean distance suits."""
    deviations = _deviations(covariance)
    values, vectors = np.linalg.eigh(covariance / deviations[:, :, None] / deviations[:, None, :])
    logarithm: Matrix = (vectors * np.log(np.maximum(values, 0) + 0.01)[:, None]) @ vectors.swapaxes(1, 2)
    return logarithm[:, *np.triu_indices(covariance.shape[1])]


@compiled
def _measure(tiles: Tiles) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Each tile's mean densities and contrast, and at each level its responses' means and covariance."""
    count, side, most = len(tiles), tiles.shape[1], RESPONSES[0]
    colour, contrast = np.zeros((count, 3)), np.zeros(count)
    means, covariances = np.zeros((count, 3, most)), np.zeros((count, 3, most, most))
    room = np.empty(most * side * side, f32)
    for tile in range(count):
        density, hue = _separate(tiles[tile], colour[tile])
        contrast[tile] = deviation(density.ravel())
        for level, kinds in enumerate(RESPONSES):
            density, inner = smooth(density), len(density) - 2
            responses = room[: kinds * inner * inner].reshape(kinds, inner, inner)
            _densities(density, responses)
            _shapes(density, responses[SHAPE:HUE])
            if level == 0:  # JPEG keeps little colour this fine.
                _shapes(smooth(smooth(density)), responses[HUE:])
            else:
                hue = smooth(halve(hue))
                for y in range(inner):
                    for x in range(inner):
                        responses[HUE, y, x] = hue[y + 1, x + 1]
            moments(responses.reshape(kinds, -1), means[tile, level], covariances[tile, level])
            density = halve(density)
    return colour, contrast, means, covariances


@step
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


@step
def _densities(density: Plane, out: Plane) -> None:
    """Three responses of the inner pixels: density, and how far into its upper or lower tail it lies."""
    mean, margin = average(density.ravel()), f32(0.7) * deviation(density.ravel())
    for y in range(len(density) - 2):
        for x in range(len(density) - 2):
            value = density[y + 1, x + 1] - mean
            out[0, y, x] = value
            out[1, y, x] = max(value - margin, f32(0))
            out[2, y, x] = max(-value - margin, f32(0))


@step
def _shapes(density: Plane, out: Plane) -> None:
    """Five or nine responses of the inner pixels. Loops with few outputs compile to vector instructions."""
    inner, zero = len(density) - 2, f32(0)
    jet = np.empty((4, inner), f32)
    for y in range(inner):
        differentiate(density, y + 1, jet)
        for x in range(inner):
            slope, curvature, elongation = jet[0, x], jet[1, x], jet[2, x]
            out[0, y, x] = slope
            out[1, y, x] = elongation
            out[2, y, x] = max(-curvature, zero)  # denser than its surroundings
            out[3, y, x] = max(-curvature - elongation, zero)  # a blob
            out[4, y, x] = max(curvature - elongation, zero)  # a hole
        if len(out) > 5:
            for x in range(inner):
                along_contour, up_slope = jet[1, x] - jet[3, x], jet[1, x] + jet[3, x]
                out[5, y, x] = max(-along_contour, zero)  # a convex outline
                out[6, y, x] = max(along_contour, zero)  # a concave outline
                out[7, y, x] = max(-up_slope, zero)  # the shoulder of an edge
                out[8, y, x] = max(up_slope, zero)  # its foot
