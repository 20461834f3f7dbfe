"""Zheng et al.'s encoder: a bag of SIFT features."""

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from wsidask.encoding.encoder import Arrays, Encoder, Features, Tiles
from wsidask.errors import InputError

WORDS = 512
OBSERVED_PER_TILE, MOST_OBSERVED = 32, 40_000


class Sift(Encoder):
    version = "2"
    learns_from_tiles = slow = True

    def observe(self, tiles: Tiles) -> Features:
        found = (descriptors(tile) for tile in tiles)
        spread = [rows[:: 1 + len(rows) // OBSERVED_PER_TILE] for rows in found]
        return np.concatenate([np.empty((0, 128), np.float32), *spread])

    def learn(self, observations: Features) -> Arrays:
        from sklearn.cluster import MiniBatchKMeans

        words = np.unique(np.random.default_rng(0).permutation(observations)[:MOST_OBSERVED], axis=0)
        if not len(words):
            raise InputError("the sampled tiles have no SIFT keypoints; add slides or use --encoder texture")
        if len(words) > WORDS:
            clustering = MiniBatchKMeans(WORDS, init="random", n_init=1, max_iter=10, random_state=0)
            with threadpool_limits(1):
                words = clustering.set_params(compute_labels=False).fit(words).cluster_centers_
        return {"words": np.rint(words).astype(np.uint8)}

    def features(self, tiles: Tiles) -> Features:
        """Each word's share of the tile's keypoints."""
        if "words" not in self.arrays:
            raise InputError("the sift encoder has no vocabulary yet; call fit_encoder first")
        # Words and descriptors are small integers, so these sums are exact in whatever order BLAS takes.
        words = self.arrays["words"].astype(np.float32)
        lengths = (words**2).sum(1)
        shares = np.zeros((len(tiles), len(words)), np.float32)
        for tile, row in zip(tiles, shares, strict=True):
            nearest = (lengths - 2 * descriptors(tile) @ words.T).argmin(1)
            row[:] = np.bincount(nearest, minlength=len(words)) / max(len(nearest), 1)
        return shares


def descriptors(tile: Tiles) -> Features:
    """A row of 128 for each SIFT keypoint of an RGB tile."""
    _, found = cv2.SIFT.create().detectAndCompute(cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY), None)
    return np.empty((0, 128), np.float32) if found is None else np.asarray(found, np.float32)
