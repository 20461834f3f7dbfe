import pytest

from tests.evaluation.archives import annotate
from wsidask.errors import InputError
from wsidask.labels import Labels, label_column


def test_the_label_column_is_found_in_any_letter_case():
    assert label_column(["age", "Label", "Diagnosis"]) == "Diagnosis"
    assert label_column(["age", "Grade"], "grade") == "Grade"
    assert label_column(["age"]) is None
    with pytest.raises(InputError, match="it has age"):
        label_column(["age"], "grade")


def test_spellings_of_a_label_are_one_class():
    cells = ["tumour", "Tumour", "Tumour", "TUMOUR ", 0, None, ""]
    labels = Labels.gather({f"s{n}": {"label": cell} for n, cell in enumerate(cells)})
    assert list(labels.slides.values()) == ["Tumour"] * 4 + ["0"]
    assert not labels.cover("s5")
    assert labels.only(["s4", "s5"]).slides == {"s4": "0"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_smaller_of_overlapping_regions_holds_whatever_their_order(tmp_path, order):
    boxes = [("tumour", 0, 0, 3, 1), ("necrosis", 1, 0, 2, 1)][::order]
    labels = Labels.gather({"a": {}}, annotations=annotate(tmp_path, "a", *boxes))
    assert labels.of_cells("a", (1, 4), 256).tolist() == [["tumour", "necrosis", "tumour", "normal"]]


def test_an_unclassified_region_and_an_unannotated_slide_take_the_slides_label(tmp_path):
    metadata = {"Batch/A.svs": {"label": "carcinoma"}, "b.svs": {"label": "polyp"}}
    labels = Labels.gather(metadata, annotations=annotate(tmp_path, "a", ("", 0, 0, 1, 1)))
    assert labels.of_cells("Batch/A.svs", (1, 2), 256).tolist() == [["carcinoma", "normal"]]
    assert labels.of_cells("b.svs", (1, 2), 256).tolist() == [["polyp", "polyp"]]


def test_annotations_that_fit_no_slide_or_several_are_refused(tmp_path):
    annotate(tmp_path, "a", ("tumour", 0, 0, 1, 1))
    with pytest.raises(InputError, match="named like a slide"):
        Labels.gather({"b.svs": {}}, annotations=tmp_path)
    with pytest.raises(InputError, match="could belong to any"):
        Labels.gather({"x/a.svs": {}, "y/a.svs": {}}, annotations=tmp_path)
