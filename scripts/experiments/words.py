"""SIFT words, counted once in small cells. A larger tile or crop has the sum of its cells' counts."""

import hashlib

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from wsidask.encoding import Model
from wsidask.encoding.sift import descriptors
from wsidask.errors import InputError
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, open_slide

CELL_PX = 128
VOCABULARY_CELLS = 1500
RECIPE = Recipe(tile_px=CELL_PX, mask="none", encoder="sift")


def count_words(images, cache=None):
    """For each image, at its own pixel size, an array of rows x columns x words."""
    model = Model.create(RECIPE)
    files = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in images.paths]
    key = hashlib.sha256(repr((files, images.unlabelled_fit, model.settings)).encode()).hexdigest()[:16]
    if cache and (cache / f"{key}.npz").exists():
        with np.load(cache / f"{key}.npz") as kept:
            return list(kept.values())
    model = fit_vocabulary(model, [images.paths[number] for number in images.unlabelled_fit])
    counts = [count(model, cells(path, model)) for path in images.paths]
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(cache / "partial.npz", *counts)
        (cache / "partial.npz").replace(cache / f"{key}.npz")
    return counts


def describe(counts):
    """The sift encoder's features of tiles that have these counts."""
    return (counts / np.maximum(counts.sum(1, keepdims=True), 1)).astype(np.float32)


def cells(path, model):
    with open_slide(path) as slide:
        tiling = Tiling(slide, RECIPE, RECIPE.tile_mpp, model.input_px)
        if not all(tiling.shape):
            raise InputError(f"{path} is under {CELL_PX} px on a side")
        grid = np.zeros((*tiling.shape, model.input_px, model.input_px, 3), np.uint8)
        for places, tiles in tiling.batches():
            grid[np.divmod(places, tiling.shape[1])] = tiles
    return grid


def fit_vocabulary(model, paths):
    random, each = np.random.default_rng(0), -(-VOCABULARY_CELLS // len(paths))
    samples = (random.permutation(np.concatenate(cells(path, model)))[:each] for path in paths)
    return model.fit_encoder(np.concatenate([model.observe(tiles) for tiles in samples]))


def count(model, grid):
    words = model.arrays["encoder_words"].astype(np.float32)
    counts = np.zeros((*grid.shape[:2], len(words)), np.uint16)
    for cell in np.ndindex(grid.shape[:2]):
        if len(found := descriptors(grid[cell])):
            counts[cell] = np.bincount(pairwise_distances_argmin(found, words), minlength=len(words))
    return counts
