import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from msgspec.structs import replace
from PIL import Image

import wsidask
from tests.search import plain
from tests.support import random_matrix, random_slides, write_slides
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError, NotFoundError
from wsidask.search import Cap
from wsidask.store.objects import Objects
from wsidask.store.writer import Change, Writer
from wsidask.tables import parse_where

SLIDES = random_slides(range(12))
CASES = pd.DataFrame(
    {
        "slide": [name for name, _ in SLIDES],
        "patient": [f"p{number // 3}" for number in range(12)],
        "diagnosis": ["benign", "malignant"] * 6,
        "age": range(40, 52),
        "rank": "consultant",
    }
)


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    store = tmp_path_factory.mktemp("coded")
    wsidask.index_codes(SLIDES[7:], store)
    return wsidask.index_codes(SLIDES[6::-1], store, metadata=CASES)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("drawn")
    write_slides(folder / "slides", range(3), side_px=1024)
    half_glass = draw_tissue("glands", 2100, 1100, 7)
    half_glass[:, 1024:] = 243
    write_slide(folder / "slides/fine.tiff", half_glass, 0.5)
    return wsidask.index(folder / "slides", folder / "store", client=client)


def places(hits):
    return [
        (int(h.slide_id[-3:]), h.y // 256, h.x // 256, h.height // 256, h.width // 256, h.distance)
        for h in hits
    ]


@pytest.mark.parametrize("proposals", ["auto", "scan", "index"])
def test_filters_and_caps_apply_before_the_cut(coded, proposals):
    query = SLIDES[4][1][1:3, 2:5]
    eligible = [m if n % 2 == 0 and n // 3 != 1 and n >= 2 else None for n, (_, m) in enumerate(SLIDES)]
    expected = plain.search(query, eligible, k=6, per_slide=2, caps=[Cap(np.arange(12) // 3, 3)])
    where = {"diagnosis": "Benign", "age": slice(42, None)}
    hits = coded.search(
        Region("slide-004", 512, 256, 768, 512),
        k=6,
        per_slide=2,
        per_patient=3,
        where=where,
        proposals=proposals,
    )
    assert places(hits) == expected
    assert [hit.rank for hit in hits] == [1, 2, 3, 4, 5, 6]


def test_a_slice_of_hits_is_hits(coded):
    hits = coded.search(SLIDES[4][1][1:3, 2:5], k=6)
    assert hits[1:3].to_pandas()["rank"].tolist() == [2, 3]
    assert (hits[:1].vote(), hits[:1].route) == ({hits[0].diagnosis: 1}, "scan")


def test_a_batch_gives_what_its_queries_give_one_by_one(coded):
    queries = [matrix[: 1 + number % 3, :4] for number, (_, matrix) in enumerate(SLIDES)]
    assert coded.search_many(iter(queries), k=5) == [coded.search(query, k=5) for query in queries]
    with pytest.raises(NotFoundError, match="absent"):
        coded.search_many([*queries, Region("absent")])


def test_a_hit_has_its_columns_then_the_metadata(coded):
    hits = coded.search(slide="slide-004", box=(512, 256, 768, 512), include_own=True, k=1)
    expected = {
        "rank": 1,
        "slide_id": "slide-004",
        "url": "",
        "x": 512,
        "y": 256,
        "width": 768,
        "height": 512,
    }
    expected |= {
        "distance": 0,
        "strength": 1,
        "patient": "p1",
        "diagnosis": "benign",
        "age": 44,
        "metadata_rank": "consultant",
    }
    assert hits.to_pandas().to_dict("records") == pickle.loads(pickle.dumps(hits)).to_dicts() == [expected]
    assert list(hits[0]) == list(expected)
    assert (hits.route, hits.vote()) == ("scan", {"benign": 1})


@pytest.mark.parametrize(
    ("box", "cells"),
    [
        ((100, 300, 512, 512), np.s_[1:3, 0:2]),
        ((200, 400, 512, 512), np.s_[2:4, 1:3]),
        ((5, 5, 10, 10), np.s_[0:1, 0:1]),
        ((-999, -999, 1e6, 1e6), np.s_[:, :]),
    ],
)
def test_a_box_stands_for_the_cells_whose_centres_it_holds(coded, box, cells):
    assert coded.search(Region("slide-002", *box)).query.matrix == SLIDES[2][1][cells]


def test_only_the_cells_inside_a_polygon_count(coded):
    ring = shapely.box(256, 256, 1024, 1024) - shapely.box(512, 512, 768, 768)
    expected = SLIDES[2][1][1:4, 1:4]
    expected = wsidask.CodeMatrix(expected.codes, expected.tissue & (np.arange(9).reshape(3, 3) != 4))
    assert coded.search(Region("slide-002", polygon=ring)).query.matrix == expected


def test_each_annotation_on_tissue_is_a_query(coded, tmp_path):
    boxes = {"near": shapely.box(0, 0, 512, 512), "beyond": shapely.box(9000, 0, 9500, 500)}
    features = [
        {"type": "Feature", "geometry": b.__geo_interface__, "properties": {"name": n}}
        for n, b in boxes.items()
    ]
    (tmp_path / "marks.geojson").write_text(json.dumps(features))
    batch = coded.search_annotations("slide-002", tmp_path / "marks.geojson", k=3)
    assert batch == coded.search_many([Region("slide-002", 0, 0, 512, 512)], k=3)
    assert list(batch.to_pandas()["query"]) == ["near"] * 3


def test_a_whole_slide_finds_slides(coded):
    hits = coded.search(Region("slide-002"), include_own=True, k=12)
    assert (hits[0].slide_id, len({hit.slide_id for hit in hits}), hits.route) == ("slide-002", 12, "whole")


def test_unknown_patients_are_said_or_refused(tmp_path):
    archive = wsidask.index_codes(SLIDES, tmp_path)
    hits = archive.search(Region("slide-002", 0, 0, 512, 512), k=99)
    assert "patient is unknown" in hits.notes[0]
    assert len({hit.slide_id for hit in hits}) == 11
    with pytest.raises(InputError, match="needs patients"):
        archive.search(random_matrix(0), per_patient=1)


def test_a_tcga_barcode_names_the_patient(tmp_path):
    names = ["TCGA-86-8055-01Z-00-DX1.svs", "TCGA-86-8055-01Z-00-DX2.svs", "TCGA-49-4506-01Z-00-DX3.svs"]
    archive = wsidask.index_codes([(name, random_matrix(0)) for name in names], tmp_path)
    assert {hit.slide_id for hit in archive.search(Region(names[0], 0, 0, 256, 256))} == {names[2]}


def test_an_answer_of_no_hits_says_why(coded):
    assert "found no proposals" in coded.search(random_matrix(77), proposals="c2").notes[0]
    assert "half as many" in coded.search(random_matrix(77, 30, 30)).notes[0]
    assert "has diagnosis 'other'" in coded.search(random_matrix(77), where={"diagnosis": "other"}).notes[0]


def test_a_file_an_array_and_a_box_give_the_same_query(drawn, tmp_path):
    crop = tifffile.imread(drawn.entry("slide-001").url)[256:768, 512:1024]
    Image.fromarray(crop).save(tmp_path / "crop.png")
    hits = drawn.search(tmp_path / "crop.png", mpp=1.0)
    assert hits == drawn.search(crop, mpp=1.0)
    assert (hits[0].slide_id, hits[0].x, hits[0].y) == ("slide-001.tiff", 512, 256)
    assert np.array_equal(hits[0].pixels(), crop)


def test_a_slide_outside_the_archive_is_read_and_a_copy_is_recognised(drawn, tmp_path):
    copy = shutil.copy(drawn.entry("fine.tiff").url, tmp_path / "slide-000.tiff")
    hits = drawn.search(Region(copy, 512, 0, 1024, 1024))
    assert hits.query.matrix == drawn.codes("fine.tiff")[:, 1:3]
    assert hits.query.matrix.tissue.tolist() == [[True, False]] * 2
    assert "fine.tiff" not in {hit.slide_id for hit in hits}
    (other,) = write_slides(tmp_path, [0], side_px=768)
    assert "slide-000.tiff" in {hit.slide_id for hit in drawn.search(Region(other, 0, 0, 512, 512))}


def test_an_image_under_a_tile_is_mirrored(drawn):
    hits = drawn.search(draw_tissue("lymphoid", 200, 150, 3), mpp=1.0)
    assert (hits[0].slide_id, hits.query.matrix.shape) == ("slide-001.tiff", (1, 1))
    assert "mirrored" in hits.notes[0]


@pytest.mark.parametrize(
    ("query", "mpp", "error", "message"),
    [
        (np.zeros((40, 40, 3), np.uint8), None, InputError, "--mpp"),
        (np.zeros((60, 512, 3), np.uint8), 1.0, InputError, "at least 128 px"),
        (np.full((512, 512, 3), 243, np.uint8), 1.0, InputError, "no tissue"),
        (Region("fine.tiff", 1536, 0, 500, 500), None, InputError, "no tissue"),
        (Region("fine.tiff", 3000, 0, 500, 500), None, InputError, "outside fine.tiff, which is 2100 x 1100"),
        (Region("other.svs", 0, 0, 500, 500), None, NotFoundError, "neither in the archive nor a file"),
        ("missing.png", 1.0, NotFoundError, "missing.png"),
        (17, None, InputError, "not int"),
    ],
)
def test_a_query_that_cannot_be_answered_says_why(drawn, query, mpp, error, message):
    with pytest.raises(error, match=message):
        drawn.search(query, mpp=mpp)


def test_geojson_counts_from_the_scanned_area_as_qupath_does(tmp_path):
    archive = wsidask.index_codes(SLIDES[:1], tmp_path / "store")
    cropped = replace(archive.entry("slide-000"), origin_px=(512, 256))
    Writer(Objects(tmp_path / "store")).commit(lambda: Change(put=[cropped]))
    hits = archive.refresh().search(Region("slide-000", 768, 768, 512, 512), include_own=True, k=1)
    (feature,) = hits.to_geojson()["features"]
    assert feature["geometry"]["coordinates"][0][0] == [256, 512]
    (tmp_path / "hit.geojson").write_text(json.dumps(feature))
    assert archive.search_annotations("slide-000", tmp_path / "hit.geojson", include_own=True, k=1) == [hits]


def test_a_vote_ignores_letter_case_and_a_column_cannot_hide_the_id(tmp_path):
    table = CASES[:3].assign(
        patient=["a", "b", "c"], diagnosis=["Tumour", "tumour ", "Tumour"], slide_id=["x", "y", "z"]
    )
    archive = wsidask.index_codes(SLIDES[:3], tmp_path, metadata=table, key_column="slide")
    hits = archive.search(random_matrix(77)[:1, :1], per_slide=1)
    assert hits.vote() == {"Tumour": 3}
    assert hits._repr_html_().count('<p class="label c0">Tumour') == 3
    assert [row.metadata_slide_id for row in archive.slides({"slide_id": "slide-001"})] == ["y"]


def test_a_picture_says_that_its_patient_is_unknown(drawn, tmp_path):
    archive = wsidask.open(shutil.copytree(drawn.url, tmp_path / "store"))
    archive.metadata(pd.DataFrame({"slide": ["fine.tiff"], "patient": ["p1"]}))
    hits = archive.search(Image.fromarray(draw_tissue("glands", 256, 256)), mpp=1.0)
    assert "patient is unknown" in hits.notes[0]


def test_a_patient_is_the_same_in_any_letter_case_of_any_table(tmp_path):
    archive = wsidask.index_codes(SLIDES[:4], tmp_path, metadata=CASES[:4])
    archive.metadata(pd.DataFrame({"slide": ["slide-001"], "patient": ["P0"]}))
    assert archive.status()["patients"] == 2
    for own in "slide-000", "slide-001":
        assert {hit.slide_id for hit in archive.search(Region(own, 768, 768, 512, 512))} == {"slide-003"}


@pytest.mark.parametrize("mark", ["NA", "n/a", "'--", "#N/A"])
def test_a_mark_for_a_missing_cell_is_no_patient_and_no_diagnosis(tmp_path, mark):
    def answers(cell, store):
        table = CASES.copy()
        table.loc[[0, 4, 8], "patient"] = table.loc[[1, 5], "diagnosis"] = cell
        archive = wsidask.index_codes(SLIDES, tmp_path / store, metadata=table)
        hits = archive.search(Region("slide-000", 768, 768, 512, 512), per_slide=1)
        classes = [feature["properties"].get("classification") for feature in hits.to_geojson()["features"]]
        scores = wsidask.evaluate(archive, sizes=[1], queries=10, k=5, where={"age": (40, 50)})
        all_scores = wsidask.evaluate(archive, sizes=[1], queries=10, k=5)
        return [hit.slide_id for hit in hits], hits.vote(), classes, scores.summary, all_scores.summary

    assert answers(mark, "marked") == answers("", "blank")


def test_a_minus_is_a_diagnosis(tmp_path):
    archive = wsidask.index_codes(
        SLIDES[:3], tmp_path, metadata=CASES[:3].assign(patient=["a", "b", "c"], diagnosis=["-", "+", "-"])
    )
    assert archive.search(random_matrix(77)[:1, :1], per_slide=1).vote() == {"-": 2, "+": 1}


@pytest.mark.parametrize(
    ("side_px", "cells"), [(512, 1), (513, 1), (514, 1), (600, 1), (1025, 2), (1026, 2), (1539, 3)]
)
def test_a_crop_of_whole_cells_keeps_them_all(drawn, side_px, cells):
    """At this resolution a cell is 513.03 px."""
    matrix = drawn.query(draw_tissue("lymphoid", side_px, side_px), mpp=0.499).matrix
    assert (matrix.shape, matrix.tiles) == ((cells, cells), cells**2)


def test_a_column_in_another_spelling_amends_the_same_column(tmp_path):
    archive = wsidask.index_codes(SLIDES[:2], tmp_path, metadata=CASES[:2].assign(ki_67=1))
    archive.metadata(pd.DataFrame({"slide": ["slide-000"], "Diagnosis": ["normal"], "Ki 67": [2]}))
    assert [(row.diagnosis, row.ki_67) for row in archive.slides()] == [("normal", 2), ("malignant", 1)]
    assert archive.status()["columns"] == ["patient", "diagnosis", "age", "rank", "ki_67"]


def test_a_filter_knows_stems_patients_and_states(tmp_path):
    pairs = [(f"P{number}-a.svs", matrix) for number, (_, matrix) in enumerate(SLIDES[:2])]
    archive = wsidask.index_codes(pairs, tmp_path, metadata=pd.DataFrame({"patient": ["P0", "P1"], "x": 1}))
    for term in "slide_id!=p0-a", "patient!=P0":
        assert [row.slide_id for row in archive.slides(parse_where([term, "state=indexed"]))] == ["P1-a.svs"]
    with pytest.raises(InputError, match=">= for a bound"):
        parse_where(["x=>1"])
