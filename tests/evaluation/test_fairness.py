"""What could flatter a score: the laboratory, a hash that learned the labels, and marks."""

import numpy as np
import pandas as pd
import pytest

import wsidask
from tests.evaluation.archives import build, line
from tests.support import write_slides
from wsidask.errors import InputError


def test_scores_with_the_site_left_out(tmp_path):
    # Each slide's nearest is of its own site and class. At the other site, the nearest is c or b.
    slides = {
        name: line(place) for name, place in {"a": 0, "b": 1, "c": 10, "d": 11, "e": 30, "f": 31}.items()
    }
    archive = build(tmp_path, slides, label=list("xxyyxy"), Site=list("NNSSWW"), patient=list("pqrstu"))
    plain, fair = (
        wsidask.evaluate(archive, k=1, sizes=[1], **more).score() for more in ({}, {"other": "site"})
    )
    assert (plain.same_Site, plain.chance_same_Site, plain.precision) == pytest.approx((1, 1 / 5, 4 / 6))
    assert (fair.same_Site, fair.precision_with_same, fair.precision) == pytest.approx((1, 4 / 6, 1 / 6))


def test_marks_teach_which_bits_matter(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(200) % 2
    codes = random.integers(0, 2**60, 200, np.uint64) << np.uint64(4) | (15 * labels).astype(np.uint64)
    slides = {f"s{number}": wsidask.CodeMatrix([[code]]) for number, code in enumerate(codes)}
    archive = build(tmp_path, slides, label=np.array(["x", "y"])[labels])
    scores = wsidask.evaluate(archive, k=10, sizes=[1], queries=20, rounds=2, scans=0)
    first, second = (row for row in scores.rounds if row.size == row.label == "(all)")
    assert (first.round, second.round, second.queries) == (1, 2, 20)
    assert second.precision_low > second.precision_unmarked
    assert len(scores.figure().axes) == 5


def test_a_hash_is_never_scored_on_the_patients_that_it_learned(tmp_path, client):
    names = [path.name for path in write_slides(tmp_path / "slides", range(8))]
    table = pd.DataFrame({"slide": names, "patient": list("abcdefga"), "label": list("xyxyxyxy")})
    table["taught"] = table.label.where(table.index < 4)
    options = {"metadata": table, "hasher": "ksh", "label_column": "taught", "client": client}
    archive = wsidask.index(tmp_path / "slides", tmp_path / "store", **options)
    archive.metadata(table.assign(taught=None))
    scores = wsidask.evaluate(archive, sizes=[1], k=2)
    assert {row.slide_id for row in scores.queries} == set(names[4:7])
    assert "patients of 5 slides" in " ".join(scores.notes)
    archive.refit(label_column="label")
    with pytest.raises(InputError, match="memory and not skill"):
        wsidask.evaluate(archive, sizes=[1])
