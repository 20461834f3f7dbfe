"""Tables I to III and figure 6: C1, C2 and sliding windows, with each training image as a small slide."""

from functools import cache

import numpy as np

from experiments.study import K, mean_ap, print_table

ROUTES = {"sliding windows": "scan", "C1": "c1", "C2": "c2"}
CELLS = f"MAP@{K} / proposals a query / share of queries with any"


def run(study):
    sizes = study.sizes[1:] or study.sizes

    @cache
    def answers(size, route, bits, sample=1.0):
        return study.retrieve(size, within_images=True, route=route, bits=bits, sample=sample)

    for bits in 48, 16:
        print_table(
            f"{CELLS}, by query size, {bits} bits (tables I and II)",
            ["proposals", *sizes],
            [[name, *(_cell(answers(s, route, bits)) for s in sizes)] for name, route in ROUTES.items()],
        )
    print_table(
        f"C2: {CELLS} / CPU ms a query, by bits and query size (table III)",
        ["bits", *sizes],
        [[bits, *(_timed(answers(s, "c2", bits)) for s in sizes)] for bits in (8, 12, 16, 24, 32, 48, 64)],
    )
    print_table(
        f"C2: {CELLS}, by the share of proposals ranked, 16 bits (figure 6)",
        ["share", *sizes],
        [[share, *(_cell(answers(s, "c2", 16, share)) for s in sizes)] for share in (0.1, 0.25, 0.5, 1.0)],
    )


def _cell(answers):
    proposals = np.array([answer.proposals for answer in answers])
    return f"{mean_ap(answers)} / {proposals.mean():,.1f} / {np.mean(proposals > 0):.0%}"


def _timed(answers):
    return f"{_cell(answers)} / {1000 * np.median([answer.seconds for answer in answers]):.1f}"
