"""Figure 5: multiple binary codes (MBC) against a single one (SBC), on a database of crops."""

from functools import cache

import numpy as np

from experiments.study import BITS, K, mean_ap, print_table
from experiments.words import CELL_PX
from wsidask.evaluation import metrics
from wsidask.search import DISTANCES

HASHERS = ("lsh", "tpca", "itq", "bfa", "ba")
METHODS = [(kind, tile, hasher) for kind, tile in (("SBC", None), ("MBC", CELL_PX)) for hasher in HASHERS]


def run(study):
    sizes, middle = study.sizes, study.middle

    @cache
    def answers(size, tile, hasher, bits):
        return study.retrieve(size, tile=tile, hasher=hasher, bits=bits)

    lengths = (8, 16, 32, 64)
    print_table(
        f"MAP@{K} by bits, {middle} px queries (figure 5a)",
        ["method", *lengths],
        [[f"{kind}-{h}", *(mean_ap(answers(middle, t, h, b)) for b in lengths)] for kind, t, h in METHODS],
    )
    tiles = range(CELL_PX, middle + 1, CELL_PX)
    print_table(
        f"MAP@{K} by tile size, {middle} px queries, {BITS} bits (figure 5b)",
        ["method", *tiles],
        [[f"MBC-{h}", *(mean_ap(answers(middle, t, h, BITS)) for t in tiles)] for h in ("tpca", "itq")],
    )
    print_table(
        f"MAP@{K} by query size, {BITS} bits (figure 5c)",
        ["method", *sizes],
        [[f"{kind}-{h}", *(mean_ap(answers(s, t, h, BITS)) for s in sizes)] for kind, t, h in METHODS],
    )
    depths = (10, 20, 50, 100, 200)
    print_table(
        f"Precision / recall by the number of hits, {middle} px queries, {BITS} bits (figure 5d)",
        ["method", *depths],
        [[f"{kind}-{h}", *_curve(study, t, h, depths)] for kind, t, h in METHODS if h in ("tpca", "itq")],
    )
    print_table(
        f"MAP@{K} by distance and query size, MBC-tpca, {BITS} bits (figure 5e, f)",
        ["distance", *sizes],
        [[name, *(mean_ap(study.retrieve(size, distance=name)) for size in sizes)] for name in DISTANCES],
    )
    print_table(
        f"MBC's gain in MAP@{K} over SBC, with its standard error across images, {BITS} bits",
        ["hasher", *sizes],
        [
            [h, *(_gain(answers(s, CELL_PX, h, BITS), answers(s, None, h, BITS)) for s in sizes)]
            for h in HASHERS
        ],
    )


def _curve(study, tile, hasher, depths):
    curves = []
    for answer in study.retrieve(study.middle, tile=tile, hasher=hasher, k=max(depths)):
        right = answer.labels == answer.label
        curves.append(metrics.precision_recall(right, range(len(right)), answer.relevant or 1, max(depths)))
    return ["{:.3f} / {:.3f}".format(*np.mean(curves, axis=0)[:, depth - 1]) for depth in depths]


def _gain(answers, baseline):
    gains = [a.average_precision - b.average_precision for a, b in zip(answers, baseline, strict=True)]
    images = np.unique([answer.image for answer in answers], return_inverse=True)[1]
    by_image = np.bincount(images, gains) / np.bincount(images)
    return f"{by_image.mean():+.3f} ± {by_image.std() / np.sqrt(len(by_image)):.3f}"
