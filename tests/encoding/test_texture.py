import cv2
import numpy as np
import pytest

from tests.encoding.tiles import fitted, through_jpeg, tissue
from wsidask.encoding import Model
from wsidask.encoding.texture import STAINS
from wsidask.recipe import Recipe


def features(*tiles):
    return Model.create(Recipe(tile_px=len(tiles[0]))).features(np.array(tiles))


def smooth(plane):
    taps = np.array([1, 2, 1]) / 4
    return cv2.sepFilter2D(plane, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)


def halve(plane):
    if len(plane) % 2:
        plane = np.delete(np.delete(plane, len(plane) // 2, 0), len(plane) // 2, 1)
    return plane.reshape(len(plane) // 2, 2, -1, 2).mean((1, 3))


def shapes(plane):
    def derivative(x, y, size, scale):
        return cv2.Sobel(plane, -1, x, y, ksize=size, scale=scale)[1:-1, 1:-1].ravel()

    gradient = np.stack([derivative(1, 0, 3, 1 / 8), derivative(0, 1, 3, 1 / 8)], 1)
    xx, xy, yy = derivative(2, 0, 1, 1), derivative(1, 1, 3, 1 / 4), derivative(0, 2, 1, 1)
    hessian = np.stack([xx, xy, xy, yy], 1).reshape(-1, 2, 2)
    least, most = np.linalg.eigvalsh(hessian).T
    squared = (gradient**2).sum(1)
    excess = (2 * np.einsum("ni,nij,nj->n", gradient, hessian, gradient) - squared * (xx + yy)) / (
        squared + 1e-5
    )
    along, up = xx + yy - excess, xx + yy + excess
    rectified = np.maximum([-xx - yy, -2 * most, 2 * least, -along, along, -up, up], 0)
    return [np.sqrt(squared), most - least, *rectified]


def plain_features(tile):
    """The encoder as docs/encoders.md states it."""
    density = -np.log((((tile.astype(int) @ [77, 150, 29] + 128) // 256) + 6) / 261)
    colours = -np.log((tile + 6.0) / 261)
    hue, contrast = colours[..., 0] - colours[..., 1], density.std()
    logarithms, means, deviations = [], [], []
    for level in range(3):
        density = smooth(density)
        value, margin = density[1:-1, 1:-1].ravel() - density.mean(), 0.7 * density.std()
        rows = [value, np.maximum(value - margin, 0), np.maximum(-value - margin, 0), *shapes(density)]
        if level == 0:
            rows += shapes(smooth(smooth(density)))[:5]
        means += [row.mean() + np.sqrt(2e-6) for row in rows[3:]]
        if level:
            hue = smooth(halve(hue))
            rows.append(hue[1:-1, 1:-1].ravel())
        covariance = np.cov(rows, bias=True) + 2e-6 * np.eye(len(rows))
        weights = np.full(covariance.shape, 0.5**level)
        if level:
            regress = np.eye(13)
            regress[12, 0] = -covariance[12, 0] / covariance[0, 0]
            covariance, weights[:, 12] = regress @ covariance @ regress.T, 0.25
        deviations += list(scales := np.sqrt(np.diag(covariance)))
        values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
        logarithm = weights * (vectors @ np.diag(np.log(values + 0.01)) @ vectors.T)
        logarithms.append(logarithm[np.triu_indices(len(rows))])
        density = halve(density)
    strengths = np.log(np.array(means + deviations) / (contrast + 0.01))
    return np.concatenate(
        [*logarithms[:2], strengths / 4, 2 * np.linalg.solve(STAINS.T, colours.mean((0, 1)))]
    )


@pytest.mark.parametrize("side", [32, 33, 50, 128])
def test_the_kernels_match_the_plain_statement(side):
    noise = np.random.default_rng(side).integers(256, size=(side, side, 3), dtype=np.uint8)
    for tile in (tissue(side, 0), noise, np.zeros_like(noise)):
        assert np.allclose(features(tile)[0], plain_features(tile), atol=3e-3)


def test_version_1_keeps_its_features():
    """Stores hold codes of these features. A change to them needs a new version of the encoder."""
    model = Model.create(Recipe())
    assert model.settings == {"encoder_version": "1", "whitening": "0.65", "input_px": "128"}
    found = model.features(tissue(128, 0)[None])[0]
    assert found.shape == (322,)
    sums = found.reshape(2, 7, 23).sum(2)
    assert sums[0] == pytest.approx([0.655, 0.876, -0.03, 3.264, 2.134, -1.239, -6.464], abs=0.01)
    assert sums[1] == pytest.approx([0.206, 0.273, -0.103, -7.029, -10.994, -10.482, -7.082], abs=0.01)


@pytest.mark.parametrize(("tile_px", "input_px"), [(32, 32), (96, 96), (191, 191), (192, 96), (513, 256)])
def test_tiles_are_halved_unless_they_are_small(tile_px, input_px):
    assert Model.create(Recipe(tile_px=tile_px)).input_px == input_px


@pytest.mark.parametrize("side", [32, 35, 37, 64])
def test_turning_and_mirroring_change_nothing(side):
    tile = tissue(side, 1)
    found = features(tile, np.rot90(tile), np.rot90(tile, 2), tile[::-1], tile.swapaxes(0, 1))
    assert np.allclose(found, found[0], atol=3e-3)


def test_nuclear_size_counts_for_more_than_place_stain_or_compression():
    field = tissue(160, 0)
    tile, moved, larger = field[:128, :128], field[32:, 32:], tissue(160, 0, radius=5)[:128, :128]
    restained = tissue(160, 0, haematoxylin=0.8, eosin=1.2)[:128, :128]
    found = features(tile, larger, moved, restained, through_jpeg(tile, 75))
    by_size, *by_others = np.linalg.norm(found[1:] - found[0], axis=1)
    assert by_size > 1.5 * max(by_others)


def test_real_tissue_keeps_its_codes_through_another_scanner(data):
    def tiles(change):
        fields = [
            cv2.imread(p, cv2.IMREAD_COLOR_RGB) for p in sorted(data.glob("fields/osteosarcoma/*"))[::2]
        ]
        small = np.array([cv2.resize(change(f), (256, 256), interpolation=cv2.INTER_AREA) for f in fields])
        return small.reshape(-1, 2, 128, 2, 128, 3).swapaxes(2, 3).reshape(-1, 128, 128, 3)

    def rescanned(field):
        return through_jpeg(cv2.resize(field, (512, 512), interpolation=cv2.INTER_AREA), 75)

    original = tiles(lambda field: field)
    model = fitted(original)
    codes, others = model.hash(model.features(original)), model.hash(model.features(tiles(rescanned)))
    assert np.bitwise_count(codes ^ others).mean() < 2.5
    assert np.bitwise_count(codes ^ np.roll(codes, 4)).mean() > 20
