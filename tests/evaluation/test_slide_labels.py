import csv
import io
import json
import math

import numpy as np
import pytest

import wsidask
from scripts.simulate import Simulator
from tests.evaluation.archives import build, line
from tests.support import random_slides, run_cli
from wsidask.errors import InputError
from wsidask.evaluation import evaluate

# Each slide's three nearest, with + for the same label:
# a: b+ c d+    b: a+ c d+    c: b a d    d: c b+ a+    e: d c+ b
PLACES = {"a": 0, "b": 1, "c": 3, "d": 7, "e": 15}
LABELS = ["x", "x", "y", "x", "y"]


def one_tile_slides(folder, places=PLACES, **columns):
    return build(folder, {name: line(place) for name, place in places.items()}, **columns)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return one_tile_slides(tmp_path_factory.mktemp("five"), label=LABELS, patient=list("vwxyz"))


def test_every_score_is_as_computed_by_hand(archive):
    scores = evaluate(archive, k=3, sizes=[1], depth=4)
    means = {name: value for name, value in scores.score(1).items() if not name.endswith(("_low", "_high"))}
    assert means == pytest.approx(
        {
            "size": "1x1",
            "label": "(all)",
            "queries": 5,
            "hits": 3,
            "precision": (2 + 2 + 0 + 2 + 1) / 15,
            "chance_precision": (3 * 2 / 4 + 2 * 1 / 4) / 5,
            "map": (5 / 6 + 5 / 6 + 0 + 7 / 12 + 1 / 2) / 5,
            # The eight lists of three hits score 0; 1, 1/2, 1/3; 1, 5/6, 7/12; and 1.
            "chance_map": (3 * (11 / 6 + 29 / 12 + 1) / 8 + 2 * (9 * 11 / 6 + 3 * 29 / 12 + 1) / 64) / 5,
            "vote": 3 / 5,
            "chance_vote": 3 / 5,
            "index_recall": 1,
        }
    )
    x, y = scores.score(label="x"), scores.score(label="y")
    assert (x.queries, x.precision, x.chance_precision, x.vote) == pytest.approx((3, 2 / 3, 1 / 2, 1))
    assert (y.queries, y.precision, y.chance_precision, y.vote) == pytest.approx((2, 1 / 6, 1 / 4, 0))
    curve = [(r.hits, r.precision, r.recall) for r in scores.curve if (r.size, r.label) == ("1x1", "(all)")]
    assert np.allclose(curve, [(1, 0.4, 0.2), (2, 0.4, 0.5), (3, 7 / 15, 0.8), (4, 0.4, 1)])
    assert scores.notes == []
    confusion = {(r.label, r.predicted): r.queries for r in scores.confusion if r.size == "1x1"}
    assert confusion == {("x", "x"): 3, ("y", "x"): 2}
    assert 0 < scores.score().precision_low < 7 / 15 < scores.score().precision_high <= 2 / 3


def test_the_patient_is_left_out_of_hits_and_of_chance(tmp_path):
    archive = one_tile_slides(tmp_path, label=LABELS, patient=list("vvxyz"))
    rows = {row.slide_id: row for row in evaluate(archive, k=1, sizes=[1]).queries}
    assert (rows["a"].precision, rows["a"].vote, rows["a"].chance_precision) == (0, "y", pytest.approx(1 / 3))


def test_unknown_patients_unlabelled_slides_and_lone_classes_are_told(tmp_path):
    places = PLACES | {"f": 2, "g": 40}
    scores = evaluate(one_tile_slides(tmp_path, places, label=[*LABELS, None, "z"]), k=3, sizes=[1, 2])
    assert (scores.score().queries, scores.score().hits) == (5, 3)
    assert scores.score().precision == pytest.approx(7 / 15)
    notes = "\n".join(scores.notes)
    for told in "1 slides have no label", "6 of the 6 slides are unknown", "size 2x2", "not queried: z":
        assert told in notes


def test_where_narrows_queries_and_hits(tmp_path):
    archive = one_tile_slides(tmp_path, label=LABELS, organ=["lung", "lung", "skin", "lung", "skin"])
    score = evaluate(archive, k=2, sizes=[1], where={"organ": "lung"}).score()
    assert (score.queries, score.precision, score.chance_precision) == (3, 1, 1)


def test_hits_that_a_route_fails_to_find_are_wrong_but_those_that_do_not_exist_are_not(tmp_path):
    archive = one_tile_slides(tmp_path, {"a": 0, "b": 0, "c": 3}, label=["x"] * 3)
    assert evaluate(archive, sizes=[1]).score().precision == 1
    exact = evaluate(archive, sizes=[1], proposals="c1", scans=0)
    assert (exact.score().precision, exact.score().hits) == pytest.approx((1 / 3, 2 / 3))
    assert exact.score().index_recall is None
    assert "fewer than 20 hits" in exact.notes[-1]


def test_queries_are_seeded_distinct_mostly_tissue_and_spread_over_slides(tmp_path):
    archive = build(tmp_path, dict(random_slides(range(6))), label=list("xyxyxy"))
    first, again, other = (
        evaluate(archive, sizes=[3, "whole"], queries=12, k=2, seed=seed).queries.to_pandas()
        for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert not first.duplicated(["slide_id", "x", "y"]).any()
    assert set(first.slide_id.value_counts()) == {2 + 1}
    assert set(first[first["size"] == "whole"].route) == {"whole"}
    for row in first[first["size"] == "3x3"].itertuples():
        top, left = int(row.y) // 256, int(row.x) // 256
        assert archive.codes(row.slide_id)[top : top + 3, left : left + 3].tiles >= 5


def test_index_recall_is_measured_and_falls_with_effort(tmp_path):
    archive = build(tmp_path, dict(Simulator(seed=3).archive(200)), label=list("xy") * 100)
    low, full = (evaluate(archive, sizes=[2], queries=10, effort=e).score().index_recall for e in (0.01, 1))
    assert low < 0.99
    assert full == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [0]}, "a size is"),
        ({"sizes": []}, "a size is"),
        ({"sizes": [1024]}, "tiles along"),
        ({"sizes": [4]}, "smaller --sizes"),
        ({"queries": 10**9}, "queries must be"),
        ({"k": math.nan}, "k must be"),
        ({"include_own": True}, "leaves out"),
        ({"label_column": "grade"}, "no column 'grade'"),
        ({"label_column": "patient"}, "two patients"),
        ({"normal": "benign"}, "the classes are x, y"),
        ({"where": {"label": "w"}}, "passes --where"),
    ],
)
def test_bad_input_names_its_cause(archive, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(archive, **options)


def test_an_archive_without_labels_is_refused(tmp_path):
    wsidask.index_codes(random_slides(range(2)), tmp_path / "store.zarr")
    with pytest.raises(InputError, match="no indexed slide has a label"):
        evaluate(tmp_path / "store.zarr")


def test_the_command_prints_tables_and_draws_labels_as_text(tmp_path):
    names = {"x": "=1+1", "y": r"$\nosuchcommand$"}
    archive = one_tile_slides(tmp_path, label=[names[label] for label in LABELS])
    common = "evaluate", archive.url, "-k", 3, "--sizes", "1"
    done = run_cli(*common, "--format", "json", "--plot", tmp_path / "scores.svg")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)[0]["precision"] == pytest.approx(7 / 15)
    assert "slides are unknown" in done.stderr
    assert r"$\nosuchcommand$ (2)" in (tmp_path / "scores.svg").read_text()
    rows = csv.DictReader(io.StringIO(run_cli(*common, "--format", "csv", "--table", "queries").stdout))
    assert {row["label"] for row in rows} == {"'=1+1", names["y"]}
    assert run_cli(*common, "--plot", tmp_path / "scores.doc").returncode == 2
