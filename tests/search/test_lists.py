"""The index's kernels, each beside a plain NumPy statement of its rule."""

import math
from collections import defaultdict
from itertools import pairwise, product

import numpy as np
import pytest

from tests.search.archives import flipped, parts_of, random_matrix, uniform_matrix
from wsidask.matrix import CodeMatrix
from wsidask.search import Request
from wsidask.search.clustering import COARSE_TRIED, assign, fit_centroids, group_by_label, majorities
from wsidask.search.estimates import BINS, DEPTH, ESTIMATE, SLIDE, UNSEEN_BITS, estimate
from wsidask.search.probes import probes_of
from wsidask.search.works import Works


def bits_between(first, second):
    return np.bitwise_count(np.asarray(first)[..., None] ^ second).astype(int)


@pytest.mark.parametrize(("bits", "count"), [(64, 1500), (64, 1), (5, 9)])
def test_a_code_goes_to_the_nearest_centroid_under_its_nearest_coarse_ones(bits, count):
    codes = np.random.default_rng(count).integers(0, 2**bits, 3000, np.uint64)
    centroids = fit_centroids(codes, count)
    tried = bits_between(codes, centroids.coarse).argsort(axis=1, kind="stable")[:, :COARSE_TRIED]
    parents = np.arange(len(centroids.coarse)).repeat(np.diff(centroids.offsets))
    allowed = (parents[:, None] == tried[:, None, :]).any(axis=2)
    expected = np.where(allowed, bits_between(codes, centroids.fine), 99).argmin(axis=1)
    np.testing.assert_array_equal(assign(codes, centroids), expected)


def test_majorities_and_grouping():
    rng = np.random.default_rng(0)
    codes, previous = rng.integers(0, 2**64, 60, np.uint64), rng.integers(0, 2**64, 20, np.uint64)
    labels = rng.integers(0, 19, 60, np.int32)
    votes = 0.5 * np.unpackbits(previous.view(np.uint8)).reshape(-1, 64)
    np.add.at(votes, labels, 2.0 * np.unpackbits(codes.view(np.uint8)).reshape(-1, 64) - 1)
    np.testing.assert_array_equal(majorities(codes, labels, previous), np.packbits(votes > 0).view(np.uint64))
    order, offsets = group_by_label(labels, 20)
    np.testing.assert_array_equal(order, labels.argsort(kind="stable"))
    np.testing.assert_array_equal(np.diff(offsets), np.bincount(labels, minlength=20))


def plain_nearest(codes, offsets, ranges, probe, wanted):
    """The places of the codes with the lowest scores, each with its depth, in the order of reading."""
    places = np.concatenate([np.arange(offsets[own], offsets[own + 1]) for own, _ in ranges]).astype(int)
    floors = np.concatenate([np.full(offsets[own + 1] - offsets[own], depth) for own, depth in ranges])
    scores = sum(np.bitwise_count((codes[places] ^ probe[0]) & mask).astype(int) for mask in probe[1:])
    ranks = sum(np.sort(scores).searchsorted(scores, side) for side in ("left", "right")) / 2
    best = np.sort(scores.argsort(kind="stable")[:wanted])
    return list(zip(places[best], np.maximum(ranks / wanted, floors)[best], strict=True))


def plain_postings(lists, probe, effort, tiles_per_list):
    chosen = []
    for tier, (first, end) in enumerate(pairwise(lists.coarse_offsets[lists.tier_offsets].tolist())):
        count = effort * math.sqrt(end - first) * (1 + tier)
        clusters = math.ceil(2 * math.sqrt(count))
        coarse = plain_nearest(lists.coarse_centroids, lists.tier_offsets, [(tier, 0)], probe, clusters)
        coarse = [(place, depth**2) for place, depth in coarse]
        chosen += plain_nearest(lists.list_centroids, lists.coarse_offsets, coarse, probe, math.ceil(count))
    tiles = math.ceil(effort * math.sqrt(len(lists.list_centroids)) * tiles_per_list)
    return plain_nearest(lists.posting_codes, lists.list_offsets, chosen, probe, tiles)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 5), (5, 6)])
def test_estimates_equal_the_plain_statement(simulator, parts, shape):
    query = simulator.queries(6, 2)[shape[1] % 2][: shape[0], : shape[1]]
    query = CodeMatrix(query.codes)
    part, reading = parts[0].among(np.arange(600) % 5 > 0), Works(Request(query=query, rough=True)).reading
    shard, windows = part.shard, defaultdict(list)
    for probe in reading.probes:
        for posting, depth in plain_postings(shard.lists, probe, 1.5, reading.tiles_per_list):
            cell = shard.lists.posting_cells[posting]
            slot = shard.first_cells.searchsorted(cell, "right") - 1
            matrix = shard.matrix(slot)
            place = np.unravel_index(cell - shard.first_cells[slot], matrix.shape)
            assert matrix.tissue[place]
            assert matrix.codes[place] == shard.lists.posting_codes[posting]
            for shift in product(*map(range, reading.window_bins)):
                window = (np.floor_divide(place, reading.bin_cells) + shift) % BINS
                windows[part.slides[slot], *window].append((matrix.codes[place], depth))
    expected = {}
    for (slide, *_), tiles in windows.items():
        codes, depths = zip(*tiles, strict=True)
        near = bits_between(query.codes.ravel(), np.array(codes)).min(axis=1, initial=UNSEEN_BITS).mean()
        expected[slide] = min(expected.get(slide, (np.inf,)), (near, min(depths)))
    expected.pop(-1, None)
    found = {row[SLIDE]: (row[ESTIMATE], row[DEPTH]) for row in estimate(part, reading, 1.5)}
    assert found.keys() == expected.keys() != set()
    np.testing.assert_allclose([found[slide] for slide in expected], list(expected.values()), rtol=1e-6)


def test_every_tile_is_in_one_list_and_found_by_its_code(simulated, parts):
    shard, rng = parts[0].shard, np.random.default_rng(0)
    lists, matrices = shard.lists, [simulated[number] for number in parts[0].slides]
    cells = np.concatenate([matrix.tissue.ravel() for matrix in matrices]).nonzero()[0]
    np.testing.assert_array_equal(np.sort(lists.posting_cells), cells)
    outliers = lists.posting_codes[lists.list_offsets[lists.coarse_offsets[lists.tier_offsets[1]]] :]
    assert 0 < len(outliers) < 0.05 * len(cells)
    codes = np.concatenate([rng.choice(lists.posting_codes, 20), rng.choice(outliers, 20)])
    expected = [slot for slot, m in enumerate(matrices) if np.isin(m.codes[m.tissue], codes).any()]
    assert shard.holding(codes).tolist() == expected


def test_a_small_shard_has_no_lists_and_all_its_slides_are_proposed():
    [part] = parts_of([uniform_matrix((9, 9), 0)] * 3, [range(3)], left_out=[1])
    estimates = estimate(part, Works(Request(query=uniform_matrix((1, 1), 0))).reading, 1)
    assert estimates[:, [SLIDE, ESTIMATE]].tolist() == [[0, -np.inf], [2, -np.inf]]


def test_each_tissue_of_a_query_gets_a_probe_and_noise_is_not_covered():
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 2**64, 2, np.uint64)
    mixed = flipped(rng, CodeMatrix(kinds.repeat([40, 20]).reshape(6, 10)), 0.1)
    assert probes_of(mixed.codes.ravel())[0][:, 0].tolist() == kinds.tolist()
    assert not probes_of(random_matrix(rng, (4, 4)).codes.ravel())[1]
