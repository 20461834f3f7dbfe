import tarfile

import cv2
import numpy as np
import pytest

from tests.encoding.test_hashers import fit
from wsidask.encoding import Model
from wsidask.encoding.contrastive import BATCH, FEWEST_ROWS, FEWEST_SLIDES, TEMPERATURE, gradient, nearest
from wsidask.recipe import Recipe

RANDOM = np.random.default_rng(0)
KINDS = np.arange(2400) % 60
FEATURES = (RANDOM.normal(size=(60, 40))[KINDS] + RANDOM.normal(size=(2400, 40))).astype("f4")


def fitted(features, bits=16):
    return fit("contrastive", bits, features, KINDS)


def test_the_gradient_is_that_of_the_cross_entropy():
    rows, partners, planes = np.random.default_rng(1).normal(size=(3, 7, 7))

    def loss(planes):
        logits = np.tanh(rows @ planes) @ np.tanh(partners @ planes).T / 7 / TEMPERATURE
        return (np.log(np.exp(logits).sum(1)) - logits.diagonal()).sum()

    slopes = [
        (loss(planes + nudge) - loss(planes - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(49).reshape(-1, 7, 7)
    ]
    assert np.allclose(gradient(planes, rows, partners).ravel() / 7 / TEMPERATURE, slopes, atol=1e-5)


def test_neighbours_are_the_nearest_other_points():
    points = np.random.default_rng(2).normal(size=(BATCH + 30, 5))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    ranked = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)
    assert np.array_equal(nearest(points, 3), np.sort(ranked[:, 1:4]))


def test_unseen_lymph_node_patches_find_their_class_more_often_than_with_itq(data):
    with tarfile.open(data / "pcam.tar.gz") as packed:
        files = {file.name: packed.extractfile(file).read() for file in packed if file.isfile()}

    def part(name):
        paths = sorted(path for path in files if f"/{name}/" in path)
        tiles = [cv2.imdecode(np.frombuffer(files[path], np.uint8), cv2.IMREAD_COLOR_RGB) for path in paths]
        features = Model.create(Recipe(tile_px=96)).features(np.array(tiles))
        return features, np.array([path.split("/")[-2] for path in paths])

    (stored, classes), (asked, wanted) = part("archive"), part("queries")

    def precision(hasher):
        model = Model.create(Recipe(hasher=hasher)).fit_hasher(stored, np.arange(len(stored)))
        distances = np.bitwise_count(model.hash(asked)[:, None] ^ model.hash(stored))
        return (classes[distances.argsort(kind="stable")[:, :20]] == wanted[:, None]).mean()

    assert precision("contrastive") > precision("itq") + 0.01


@pytest.mark.parametrize("slides", [FEWEST_SLIDES - 1, FEWEST_SLIDES])
@pytest.mark.parametrize("rows", [FEWEST_ROWS - 1, FEWEST_ROWS])
def test_few_slides_or_rows_get_itq(slides, rows):
    def codes(hasher):
        model = Model.create(Recipe(hasher=hasher))
        return model.fit_hasher(FEATURES[:rows], np.arange(rows) % slides).hash(FEATURES)

    assert np.array_equal(codes("contrastive"), codes("itq")) == (
        slides < FEWEST_SLIDES or rows < FEWEST_ROWS
    )


def test_the_fit_is_repeatable_in_any_unit():
    sample = FEATURES[:FEWEST_ROWS]
    codes = fitted(sample).hash(FEATURES)
    for scale in (1, 2.0**-20, 2.0**20):
        assert np.array_equal(fitted(sample * scale).hash(FEATURES * scale), codes)


@pytest.mark.parametrize("bits", [1, 64])
@pytest.mark.parametrize("distinct", [1, 2, 9])
def test_a_large_sample_of_few_distinct_rows_still_tells_later_features_apart(distinct, bits):
    model = fitted(np.resize(FEATURES[:distinct], (FEWEST_ROWS, 40)), bits)
    assert all(np.isfinite(array).all() for array in model.arrays.values())
    assert len(set(model.hash(FEATURES))) >= min(2**bits, 1000)


def test_rows_at_the_centre_do_no_harm():
    sample = np.vstack([FEATURES[:500].round(), -FEATURES[:500].round(), np.zeros((50, 40))])
    assert len(set(fitted(sample, 64).hash(FEATURES))) > 2000
