"""What the experiments share: crops, their codes by wsidask's hashers, its search, and the scores."""

import time
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from experiments.words import CELL_PX, describe
from wsidask import CodeMatrix
from wsidask.encoding import Model
from wsidask.evaluation import metrics
from wsidask.recipe import Recipe
from wsidask.search import Part, Request, Shard, pack, search_parts

K = 20
BITS = 32
FIT_TILES = 4096


class Crop(NamedTuple):
    image: int
    counts: np.ndarray
    """How often each word occurs in each cell: rows, columns, words."""


@dataclass
class Answer:
    """What one query found. `labels` are those of its hits, best first."""

    image: int
    label: int
    labels: np.ndarray
    proposals: int = 0
    seconds: float = 0
    relevant: int = 0
    """How many items of the database have its label."""

    @property
    def average_precision(self):
        return metrics.average_precision(self.labels == self.label)

    @property
    def right_vote(self):
        return metrics.vote(self.labels.tolist()) == self.label


class Study:
    def __init__(self, images, counts, sizes, crops):
        self.images, self.counts, self._crops = images, counts, crops
        shortest = CELL_PX * min(min(grid.shape[:2]) for grid in counts)
        self.sizes = sorted({min(size, shortest) for size in sizes})
        self.middle = self.sizes[len(self.sizes) // 2]
        self.crops, self.hasher, self.coded = cache(self._cut), cache(self._fit), cache(self._code)

    def _cut(self, size):
        """Seeded square crops of every image, or with no size the images themselves."""
        random, crops = np.random.default_rng(size or 0), []
        for image in range(len(self.counts)):
            squares = self._squares(image, size)
            crops += [squares[n] for n in random.permutation(len(squares))[: self._crops]]
        return [crops[n] for n in random.permutation(len(crops))]

    def _fit(self, hasher, bits, size, seen):
        """A hash for squares of this size, fitted on a sample of them. Each takes its image's label."""
        squares = [crop for image in seen for crop in self._squares(image, size)]
        chosen = [squares[n] for n in np.random.default_rng(0).permutation(len(squares))[:FIT_TILES]]
        features = describe(np.array([crop.counts.sum((0, 1)) for crop in chosen]))
        return fit_hasher(
            hasher, bits, features, np.array([crop.image for crop in chosen]), self.images.labels
        )

    def _squares(self, image, size):
        """Every square of this size on an image's grid; with no size, the whole image."""
        grid = self.counts[image]
        rows, columns = (size // CELL_PX,) * 2 if size else grid.shape[:2]
        corners = np.ndindex(grid.shape[0] - rows + 1, grid.shape[1] - columns + 1)
        return [Crop(image, grid[y : y + rows, x : x + columns]) for y, x in corners]

    def _code(self, model, size, tile):
        grids = [pooled(crop.counts, tile) for crop in self.crops(size)]
        codes = model.hash(describe(np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])))
        parts = np.split(codes, np.cumsum([grid.shape[0] * grid.shape[1] for grid in grids])[:-1])
        return [CodeMatrix(part.reshape(grid.shape[:2])) for part, grid in zip(parts, grids, strict=True)]

    def retrieve(self, size, *, tile=CELL_PX, hasher="tpca", bits=BITS, within_images=False, **request):
        """Every fold's answers. With no tile, a crop has a single code.

        The database holds the training images' crops, or `within_images`, the images as slides.
        """
        answers, stored = [], None if within_images else size
        for split in self.images.splits:
            seen = split.train if hasher == "ksh" else self.images.unlabelled_fit
            model = self.hasher(hasher, bits, tile or size, seen)
            database = self.among(split.train, stored, self.coded(model, stored, tile))
            queries = self.among(split.test, size, self.coded(model, size, tile))
            answers += self.search(database, queries, **request)
        return answers

    def among(self, images, size, values):
        """The image numbers and the values of the crops that come from these images."""
        owners = np.array([crop.image for crop in self.crops(size)])
        chosen = np.flatnonzero(np.isin(owners, images))
        return owners[chosen], [values[n] for n in chosen]

    def search(self, database, queries, k=K, **options):
        (owners, matrices), labels = database, self.images.labels
        numbers = np.arange(len(owners), dtype=np.int32)
        parts, answers = [Part(Shard(pack(matrices)), numbers)], []
        for image, query in zip(*queries, strict=True):
            started = time.thread_time()
            found = search_parts(parts, Request(query=query, k=k, **{"route": "scan"} | options))
            seconds = time.thread_time() - started
            hits, relevant = labels[owners[found.hits["slide"]]], np.sum(labels[owners] == labels[image])
            answers.append(Answer(image, labels[image], hits, found.proposals, seconds, relevant))
        return answers


def fit_hasher(name, bits, features, owners, labels):
    model = Model.create(Recipe(encoder="sift", hasher=name, bits=bits))
    return model.fit_hasher(features, owners, labels[owners] if model.supervised else None)


def pooled(counts, tile):
    """The word counts of each whole tile of this side; with no tile, of the crop as one."""
    if tile is None:
        return counts.sum((0, 1), keepdims=True)
    side = tile // CELL_PX
    rows, columns = counts.shape[0] // side, counts.shape[1] // side
    return counts[: rows * side, : columns * side].reshape(rows, side, columns, side, -1).sum((1, 3))


def mean_ap(answers):
    return f"{np.mean([answer.average_precision for answer in answers]):.3f}"


def accuracy(answers):
    return f"{np.mean([answer.right_vote for answer in answers]):.3f}"


def print_table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"## {title}\n",
        *("| " + " | ".join(map(str, line)) + " |" for line in lines),
        "",
        sep="\n",
        flush=True,
    )
