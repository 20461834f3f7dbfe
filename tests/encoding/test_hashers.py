import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from wsidask.encoding import HASHERS, Model
from wsidask.encoding.linear_hashers import TrainingSet, itq_directions
from wsidask.errors import InputError
from wsidask.recipe import Recipe

RANDOM = np.random.default_rng(0)
LABELS = np.arange(400) % 4
SPREAD = 0.9 ** np.arange(24)
FEATURES = (5 + (2 * RANDOM.normal(size=(4, 24))[LABELS] + RANDOM.normal(size=(400, 24))) * SPREAD).astype(
    "f4"
)
CENTRED = FEATURES - FEATURES.mean(0, dtype=float)
every_hasher = pytest.mark.parametrize("hasher", HASHERS)


def fit(hasher, bits, features=FEATURES, labels=LABELS):
    model = Model.create(Recipe(encoder="imported", hasher=hasher, bits=bits))
    return model.fit_hasher(features, np.arange(len(features)), labels[: len(features)])


def signs(model, features=FEATURES):
    return np.where(model.hash(features)[:, None] >> np.arange(model.recipe.bits, dtype="u8") & 1, 1, -1)


def rebuilding_error(codes):
    """Of the best linear decoder."""
    known = np.column_stack([codes, np.ones(len(codes))])
    return np.square(known @ np.linalg.lstsq(known, CENTRED)[0] - CENTRED).sum()


@every_hasher
@pytest.mark.parametrize("bits", [1, 13, 64])
def test_near_features_get_near_codes_of_so_many_bits(hasher, bits):
    model = fit(hasher, bits)
    codes = model.hash(FEATURES)
    assert int(np.bitwise_or.reduce(codes)) == 2**bits - 1
    assert np.bitwise_and.reduce(codes) == 0
    distances, alike = np.bitwise_count(codes[:, None] ^ codes), LABELS[:, None] == LABELS
    assert distances[alike].mean() < 0.92 * distances[~alike].mean()
    assert np.bitwise_count(model.hash(FEATURES + 0.001) ^ codes).mean() < 0.02 * bits
    assert [model.hash(row[None])[0] for row in FEATURES] == codes.tolist()


@every_hasher
def test_a_fit_is_the_same_at_any_number_of_threads(hasher):
    with threadpool_limits(4):
        many = fit(hasher, 8)
    assert all(np.array_equal(many.arrays[name], array) for name, array in fit(hasher, 8).arrays.items())


@every_hasher
@pytest.mark.parametrize(
    "sample",
    [FEATURES[:2], FEATURES[:9], FEATURES[[0, 0, 0]], FEATURES[:, :1], FEATURES[:, :3]],
    ids=np.shape,
)
def test_a_poor_sample_still_tells_later_features_apart(hasher, sample):
    model = fit(hasher, 64, sample)
    assert all(np.isfinite(array).all() for array in model.arrays.values())
    distinct = len(set(model.hash(FEATURES[:, : sample.shape[1]])))
    assert distinct >= (2 if hasher == "ksh" or sample.shape[1] == 1 else 100)


@pytest.mark.parametrize("hasher", [name for name in HASHERS if name != "ksh"])
def test_one_sample_is_enough(hasher):
    assert len(set(fit(hasher, 64, FEATURES[:1]).hash(FEATURES))) > 300


@every_hasher
def test_the_features_unit_is_of_no_account(hasher):
    codes = fit(hasher, 8).hash(FEATURES)
    for scale in (2.0**-20, 2.0**20):
        assert np.bitwise_count(fit(hasher, 8, FEATURES * scale).hash(FEATURES * scale) ^ codes).mean() < 0.1


def test_lsh_bits_differ_in_proportion_to_the_angle():
    unit = CENTRED / np.linalg.norm(CENTRED, axis=1, keepdims=True)
    angles = np.arccos(np.clip(unit @ unit.T, -1, 1)) / np.pi
    codes = signs(fit("lsh", 64))
    assert np.abs((1 - codes @ codes.T / 64) / 2 - angles).mean() < 0.06


def test_tpca_is_the_sign_of_each_principal_component():
    components = np.linalg.svd(CENTRED, full_matrices=False)[0][:, :10]
    assert np.abs((signs(fit("tpca", 10)) * np.sign(components)).sum(0)).tolist() == [400] * 10


def test_itq_turns_the_components_to_where_no_turn_quantises_better():
    directions = fit("itq", 10).arrays["hash_directions"]
    axes = np.linalg.svd(CENTRED, full_matrices=False)[2][:10].T
    assert np.allclose(directions @ directions.T, axes @ axes.T, atol=1e-5)

    def loss(points):
        return np.square(np.sign(points) - points).sum()

    points = CENTRED @ directions
    left, _, right = np.linalg.svd(points.T @ np.sign(points))
    assert loss(points) == pytest.approx(loss(points @ left @ right), rel=1e-3)
    turns = np.linalg.qr(np.random.default_rng(1).normal(size=(50, 10, 10)))[0]
    assert loss(points) < min(loss(CENTRED @ axes @ turn) for turn in turns)


def test_whitening_evens_out_the_components():
    def variances(whitening):
        points = CENTRED @ itq_directions(TrainingSet(FEATURES, LABELS), 10, whitening)
        found = np.linalg.eigvalsh(np.cov(points.T))
        return found / found[-1]

    assert np.allclose(variances(0.6), variances(0) ** 0.4, rtol=1e-3)


@pytest.mark.parametrize("hasher", ["bfa", "ba"])
def test_autoencoders_rebuild_the_features_better_than_itq(hasher):
    assert rebuilding_error(signs(fit(hasher, 10))) < 0.98 * rebuilding_error(signs(fit("itq", 10)))


def test_ksh_learns_labels_that_no_hyperplane_separates():
    points = np.random.default_rng(2).normal(size=(900, 3)).astype("f4")
    labels = (points[:, 0] * points[:, 1] > 0) + 0
    known = np.where(np.arange(900) < 600, labels, -1)
    alike = np.where(labels[600:, None] == labels[600:], 1, -1)

    def loss(hasher):
        codes = signs(fit(hasher, 8, points, known), points[600:])
        return np.square(codes @ codes.T / 8 - alike).mean()

    assert loss("ksh") < 0.4 < 1 < loss("itq")


def test_ksh_codes_are_signs_of_centred_kernel_sums():
    model = fit("ksh", 8)
    anchors, bandwidths = model.arrays["hash_anchors"], model.arrays["hash_bandwidths"]
    kernel = np.exp(-np.square(FEATURES[:, None] - anchors).sum(2) / (2 * bandwidths**2))
    assert np.array_equal(signs(model), np.sign((kernel - kernel.mean(0)) @ model.arrays["hash_directions"]))


@pytest.mark.parametrize("labels", [None, [0, 0, 0], [-1, -1, 4]])
def test_ksh_needs_two_labels(labels):
    model = Model.create(Recipe(hasher="ksh"))
    assert model.supervised
    with pytest.raises(InputError, match="two different labels"):
        model.fit_hasher(FEATURES[:3], np.arange(3), labels)
