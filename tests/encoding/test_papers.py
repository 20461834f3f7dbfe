"""The two papers' encoders, each beside a plain statement of it."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.encoding.tiles import batch, fitted
from wsidask.encoding import Model, cooccurrence, histogram, reduce_colours
from wsidask.errors import InputError
from wsidask.recipe import Recipe

images = arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(2, 9), st.just(3)))


def plain_colours(image):
    return image[..., 0] // 32 * 32 + image[..., 1] // 64 * 8 + image[..., 2] // 32


def plain_cooccurrence(image):
    colours, matrix = plain_colours(image), np.zeros((256, 256))
    for y, x in np.ndindex(colours.shape):
        np.add.at(matrix[colours[y, x]], colours[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2], 1)
        matrix[colours[y, x], colours[y, x]] -= 1
    return matrix.ravel() / matrix.sum()


@given(images)
def test_kovalevs_descriptors(image):
    for view in (image, np.ascontiguousarray(image.swapaxes(0, 1)), image[::-1]):
        colours, matrix = plain_colours(view), plain_cooccurrence(view)
        assert np.array_equal(reduce_colours(view), colours)
        assert np.allclose(histogram(view), np.bincount(colours.ravel(), minlength=256) / colours.size)
        bins, shares = cooccurrence(view)
        assert np.array_equal(bins, np.flatnonzero(matrix))
        assert np.allclose(shares, matrix[bins])


def test_the_histogram_encoder_takes_square_roots():
    tiles = batch(32, 3)
    features = Model.create(Recipe(tile_px=32, encoder="histogram")).features(tiles)
    assert np.allclose(features**2, [histogram(tile) for tile in tiles], atol=1e-3)


def test_the_sketch_keeps_the_distances_between_cooccurrence_matrices():
    tiles = batch(32, 8)
    sketches = Model.create(Recipe(tile_px=32, encoder="cooccurrence")).features(tiles)
    roots = np.sqrt([plain_cooccurrence(tile) for tile in tiles])
    sketched, true = (np.linalg.norm(rows[1:] - rows[0], axis=1) for rows in (sketches, roots))
    assert sketches.shape == (8, 512)
    assert np.allclose(sketched, true, rtol=0.2)


def test_sift_counts_each_keypoints_nearest_word():
    tiles = batch(96, 40)
    model = fitted(tiles, encoder="sift")
    words = model.arrays["encoder_words"].astype(float)
    assert words.shape == (512, 128)
    for tile, features in zip(tiles[:4], model.features(tiles[:4]), strict=True):
        found = cv2.SIFT.create().detectAndCompute(cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY), None)[1]
        nearest = np.square(found[:, None] - words).sum(2).argmin(1)
        assert np.allclose(features, np.bincount(nearest, minlength=512) / len(found), rtol=1e-3)


def test_sift_sees_every_pixel_of_a_large_tile():
    assert Model.create(Recipe(tile_px=512, encoder="sift")).input_px == 512


def test_sift_needs_keypoints_and_a_vocabulary():
    with pytest.raises(InputError, match="no SIFT keypoints"):
        fitted(np.full((2, 64, 64, 3), 255, np.uint8), encoder="sift")
    with pytest.raises(InputError, match="no vocabulary"):
        Model.create(Recipe(tile_px=64, encoder="sift")).features(batch(64, 1))
