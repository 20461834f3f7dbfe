import json

import pandas as pd
import pytest

from wsidask.errors import InputError
from wsidask.tables import barcode_patient, match_metadata, read_table

SLIDES = {
    "a/x.svs": "s3://bucket/a/x.svs",
    "b/x.svs": "s3://bucket/b/x.svs",
    "Y 1.ome.tif": "https://example.org/scans/Y%201.ome.tif",
    "codes.7": "",
}


@pytest.fixture
def match(tmp_path):
    def run(text, slides, **choices):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        if not isinstance(slides, dict):
            slides = {name: f"/data/{name}" for name in slides}
        return match_metadata(tmp_path / "t.csv", slides, **choices)

    return run


@pytest.mark.parametrize(
    ("cell", "slide_id"),
    [
        ("b/x.svs", "b/x.svs"),
        ("s3://bucket/a/x.svs", "a/x.svs"),
        ("bucket/a/x", "a/x.svs"),
        (r".\B\X.SVS", "b/x.svs"),
        (r"D:\old\b\x.svs", "b/x.svs"),
        ("y 1", "Y 1.ome.tif"),
        ("https://me:pw@example.org/scans/Y%201.ome.tif?Signature=secret", "Y 1.ome.tif"),
        ("CODES.7", "codes.7"),
    ],
)
def test_every_name_of_a_slide(match, cell, slide_id):
    matches = match(f"dx,which\nbenign,{cell}\nother,gone.svs\n", SLIDES)
    assert matches.values == {slide_id: {"dx": "benign"}}
    assert matches.unmatched_rows == ["gone.svs"]
    assert matches.unmatched_slides == [other for other in SLIDES if other != slide_id]
    assert matches.patients == {}


@pytest.mark.parametrize("root", ["", "/data/"])
def test_a_row_for_another_folder_is_not_this_slide(match, root):
    slides = {"1.svs": "/data/2022/1.svs", "2.svs": "/data/2022/2.svs"}
    matches = match(f"path,dx\n{root}2021/1.svs,a\n{root}2021/2.svs,b\n{root}2022/2.svs,c\n", slides)
    assert matches.values == {"2.svs": {"dx": "c"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slide,dx\nx.svs,a\n", "'x.svs' .* fits 2 slides"),
        ("slide,dx\ny 1,a\nY 1.ome.tif,b\n", "rows for 'Y 1.ome.tif' that disagree: 'dx'"),
        ("slide,dx\nz.svs,a\n", "no row .* like 'z.svs' .* like 'a/x.svs'"),
        ("slide,dx\n", "no rows"),
        ("first,second\na/x.svs,b/x.svs\n", "'first' and 'second' both name slides"),
        ("slide,mpp\na/x.svs,40x\n", "mpp of '40x'"),
        ("slide,mpp\na/x.svs,0\n", "mpp of '0'"),
    ],
)
def test_what_cannot_be_matched_is_named(match, text, cause):
    with pytest.raises(InputError, match=cause):
        match(text, SLIDES)


def test_duplicates_only_have_to_agree_in_the_kept_columns(match):
    text = "Case ID,dx,treatment,MPP\nP1,a,drug,0.5\nP1,a,radiation,0.50\n"
    matches = match(text, ["P1_he.svs"], columns=["DX"])
    assert matches.values == {"P1_he.svs": {"dx": "a", "mpp": 0.5}}
    assert matches.patients == {"P1_he.svs": "P1"}
    with pytest.raises(InputError, match="no column 'organ'; the columns are 'Case ID', 'dx'"):
        match(text, ["P1_he.svs"], columns=["organ"])


def test_only_columns_of_numbers_become_numbers(match):
    text = (
        "slide;age;block;patient;lab_id;grade;size;weight;well;Mpp\n"
        ";years;;;;;;;;\n"
        "a;61;007;12;5;2;1,5;1.234,5;12E3;0,25 µm\n"
        "b;NA;12;13;6;2b;;3;1;\n"
    )
    values = match(text, ["a.svs", "b.svs"]).values
    assert json.dumps([list(row.values()) for row in values.values()], allow_nan=False) == json.dumps(
        [
            [61, "007", "12", "5", "2", 1.5, 1234.5, "12E3", 0.25],
            [None, "12", "13", "6", "2b", None, 3, "1", None],
        ]
    )
    assert list(values["a.svs"])[-2:] == ["well", "mpp"]


def test_a_comma_that_may_mean_something_else_stays_text(match):
    values = match('slide,blocks,cells,mm\na,"1,2","1,234","1,234"\nb,3,5,2.5\n', ["a.svs"]).values
    assert values == {"a.svs": {"blocks": "1,2", "cells": "1,234", "mm": 1234}}


def test_numbers_that_match_by_chance_are_not_the_key(match):
    slides = ["1.svs", "2.svs", "3.svs"]
    assert match("row,slide\n1,3\n2,1\n3,9\n", slides).values == {"1.svs": {"row": 2}, "3.svs": {"row": 1}}
    with pytest.raises(InputError, match="no row"):
        match("row,slide\n1,8\n2,9\n", slides)


def test_one_row_per_patient(match):
    slides = {name: f"/d/{name}" for name in ["P1-a.svs", "p1.svs", "P10-a.svs", "P1-2-a.svs", "P3/he.svs"]}
    matches = match("patient,dx\nP1,a\nP1-2,b\nP3,c\n", slides)
    assert matches.patients == {"P1-a.svs": "P1", "p1.svs": "P1", "P1-2-a.svs": "P1-2", "P3/he.svs": "P3"}
    assert matches.values["P3/he.svs"] == {"dx": "c"}
    assert matches.unmatched_slides == ["P10-a.svs"]
    assert match("who,dx\nP1,a\n", ["P1-a.svs"], patient_column="who").patients == {"P1-a.svs": "P1"}


def test_a_row_about_one_slide_does_not_cover_its_patients_other_slides(match):
    text = "slide,patient,dx\nP1-a.svs,P1,tumour\n"
    assert match(text, ["P1-a.svs", "P1-b.svs"]).unmatched_slides == ["P1-b.svs"]
    with pytest.raises(InputError, match="no row"):
        match(text, ["P1-b.svs"])
    assert list(match(text, ["P1-b.svs"], key_column="patient").values) == ["P1-b.svs"]


def test_patients_that_differ_in_letter_case_are_one(match):
    matches = match("slide,patient\na,Case-3\nb,case-3\nc,\n", ["a.svs", "b.svs", "c.svs"])
    assert matches.patients == {"a.svs": "Case-3", "b.svs": "Case-3"}


def test_tcga_cases(match):
    slides = ["TCGA-AA-0001-01Z-00-DX1.0a1b.svs", "TCGA-AA-0001-01Z-00-DX2.2c3d.svs"]
    assert list(match("submitter_id,stage\nTCGA-AA-0001,II\n", slides).values) == slides
    assert list(match("slide,stage\nTCGA-AA-0001-01Z-00-DX2,II\n", slides).values) == slides[1:]
    assert barcode_patient(f"x/{slides[0].lower()}") == "TCGA-AA-0001"
    assert barcode_patient("TCGA-LUAD/slide.svs") is None


def test_a_frame_with_signed_urls():
    frame = pd.DataFrame({"age": [61, None], "report": ["see https://example.org/r?sig=secret", pd.NA]})
    frame.index = ["a", "https://example.org/z.svs?sig=secret"]
    matches = match_metadata(frame, {"a.svs": "/d/a.svs"})
    assert matches.values == {"a.svs": {"age": 61, "report": "see https://example.org/r"}}
    assert matches.unmatched_rows == ["https://example.org/z.svs"]


def test_a_gdc_manifest(data):
    path = data / "tables" / "gdc_manifest.2020-09-06-TCGA-LUAD.txt"
    table = read_table(path)
    slides = {
        name: f"/gdc/{folder}/{name}" for folder, name in zip(table["id"], table["filename"], strict=True)
    }
    matches = match_metadata(path, slides)
    assert [row["md5"] for row in matches.values.values()] == list(table["md5"])
    assert matches.unmatched_rows == matches.unmatched_slides == []


def test_a_clam_table(data):
    matches = match_metadata(data / "tables" / "clam-camelyon_clean.csv", {"test_003.tif": "/c/test_003.tif"})
    assert matches.values == {"test_003.tif": {"case_id": "test_003", "label": "normal_tissue", "test": 1}}
    assert matches.patients == {"test_003.tif": "test_003"}


def test_patients_are_the_same_however_a_gap_was_saved(match):
    text = pd.DataFrame({"slide": ["a.svs", "b.svs"], "patient": [101, None]}).to_csv(index=False)
    assert match(text, ["a.svs", "b.svs"]).patients == {"a.svs": "101"}
    for mark in "None", "<NA>", "[Not Available]", "not reported":
        assert match(f"slide,patient\na.svs,1.10\nb.svs,{mark}\n", ["a.svs", "b.svs"]).patients == {
            "a.svs": "1.10"
        }


def test_a_case_with_a_row_for_each_treatment_keeps_what_its_rows_share(match, caplog):
    text = (
        "case_submitter_id,dx,stage,therapy\n"
        "TCGA-AA-0001,ductal,'--,drug\nTCGA-AA-0001,ductal,'--,radiation\n"
        "TCGA-AA-0002,ductal,II,drug\nTCGA-AA-0002,lobular,II,radiation\n"
    )
    matches = match(text, ["TCGA-AA-0001-01Z.svs", "TCGA-AA-0002-01Z.svs"])
    assert list(matches.values.values()) == [{"dx": "ductal", "stage": None}, {"dx": None, "stage": "II"}]
    assert "rows differ in them: dx, therapy" in caplog.text


def test_a_case_may_not_have_two_patients(match):
    with pytest.raises(InputError, match="disagree: 'patient'"):
        match("case_id,patient\nC1,P1\nC1,P2\n", ["C1-he.svs"], key_column="case_id")


def test_camelyon17_names_give_the_patient_even_under_its_own_table(match):
    slides = ["patient_017_node_0.tif", "patient_017_node_4.tif"]
    assert [barcode_patient(name) for name in [*slides, "patient_017.tif"]] == [*["patient_017"] * 2, None]
    matches = match(f"patient,stage\npatient_017.zip,pN1\n{slides[0]},itc\n{slides[1]},macro\n", slides)
    assert matches.patients == dict.fromkeys(slides, "patient_017")
    assert [row["stage"] for row in matches.values.values()] == ["itc", "macro"]


def test_a_series_url_names_the_slides_in_its_folder(match):
    slides = {"S1": "s3://idc/aa/1.dcm", "S1 (2)": "s3://idc/aa/1.dcm", "S2": "s3://idc/bb/2.dcm"}
    matches = match("PatientID,series_aws_url\nP1,s3://idc/aa/*\nP2,s3://idc/bb/\nP3,s3://idc/*\n", slides)
    assert matches.patients == {"S1": "P1", "S1 (2)": "P1", "S2": "P2"}
    assert (matches.key_column, matches.keys["S2"]) == ("series_aws_url", "s3://idc/bb/")


def test_text_is_stored_as_it_looks(match):
    matches = match("slide,dx\na,in\xa0situ Mu\u0308ller\n", ["a.svs"])
    assert matches.values["a.svs"]["dx"] == "in situ Müller"
