import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.evaluation.archives import annotate, build, line
from wsidask.errors import InputError
from wsidask.evaluation import evaluate
from wsidask.evaluation.truth import window_counts


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)), st.integers(1, 7))
def test_window_counts_are_plain_sums(cells, side):
    shape = np.minimum(cells.shape, side)
    expected = np.lib.stride_tricks.sliding_window_view(cells, shape).sum((2, 3))
    assert np.array_equal(window_counts(cells, side), expected)


def asked(archive, folder, slide_id, **options):
    """One slide's queries, by their column."""
    rows = evaluate(archive, annotations=folder, **{"k": 1, "sizes": [1], **options}).queries
    return {row.x // 256: row for row in rows if row.slide_id == slide_id}


@pytest.fixture
def pair(tmp_path):
    """Two slides of one row, whose nearest cells are those in the same column."""
    return build(tmp_path, {"a": line([0, 10, 20, 30]), "b": line([1, 11, 21, 31])})


def test_a_hit_is_right_if_it_contains_the_class_and_for_normal_if_it_contains_no_tumour(pair, tmp_path):
    annotate(tmp_path / "marks", "a", ("Tumour", 0, 0, 2, 1))
    speck, other = (0.1, 0.1), ("DCIS", 1, 0, 2, 1)
    folder = annotate(tmp_path / "marks", "b", ("tumour", *speck, 0.2, 0.2), other, ("DCIS", 3.8, 0, 4, 0.2))
    rows = asked(pair, folder, "a")
    assert [(rows[n].label, rows[n].precision, rows[n].vote) for n in range(4)] == [
        ("Tumour", 1, "Tumour"),
        ("Tumour", 0, "DCIS"),
        ("normal", 1, "normal"),
        ("normal", 0, "DCIS"),
    ]
    assert [rows[n].chance_precision for n in range(4)] == [1 / 4] * 4
    assert list(asked(pair, folder, "b")) == [2], "a cell with a speck of tumour is a query of no class"


def test_named_classes_count_as_normal(pair, tmp_path):
    annotate(tmp_path / "marks", "a", ("tumour", 0, 0, 1, 1))
    folder = annotate(tmp_path / "marks", "b", ("tumour", 0, 0, 3, 1), ("stroma", 1, 0, 2, 1))
    assert asked(pair, folder, "a")[1].precision == 0
    row = asked(pair, folder, "a", normal=["Stroma"])[1]
    assert (row.precision, row.chance_precision) == (1, 1 / 2)


def test_a_larger_query_holds_one_class_and_its_hit_may_hold_more(tmp_path):
    archive = build(tmp_path, {"a": line([[0, 10, 20, 30, 40]] * 2), "b": line([[1, 11, 21, 31, 41]] * 2)})
    annotate(tmp_path / "marks", "a", ("tumour", 0, 0, 2, 2))
    rows = asked(archive, annotate(tmp_path / "marks", "b", ("tumour", 1, 1, 2, 2)), "a", sizes=[2])
    assert {n: (row.label, row.precision, row.chance_precision) for n, row in rows.items()} == {
        0: ("tumour", 1, 1 / 2),
        2: ("normal", 1, 1 / 2),
        3: ("normal", 1, 1 / 2),
    }


def test_a_slide_without_annotations_goes_by_its_label_or_is_left_out(tmp_path):
    matrices = {"a": line([0, 10]), "clean": line([11]), "unknown": line([10])}
    archive = build(tmp_path, matrices, label=["tumour", "Normal", None])
    folder = annotate(tmp_path / "marks", "a", ("tumour", 0, 0, 1, 1))
    (row,) = asked(archive, folder, "a").values()
    assert (row.label, row.hits, row.precision) == ("normal", 1, 1)
    with pytest.raises(InputError, match="whole slide"):
        evaluate(archive, annotations=folder, sizes=["whole"])
