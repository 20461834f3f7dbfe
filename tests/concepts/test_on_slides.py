"""Concepts on slide files: pictures, annotations, maps, patches, refits and the commands."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import wsidask
from tests.support import run_cli
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError, NotFoundError

TILE_PX, WIDTH_PX, HEIGHT_PX = 128, 768, 384
NAMES = [f"case-{number}.tiff" for number in range(6)]


def lymphoid_px(number):
    """Each slide is lymphoid up to here, and stroma beyond."""
    return TILE_PX * (1 + number % 3)


def draw(number):
    rgb, width = draw_tissue("stroma", WIDTH_PX, HEIGHT_PX, number), lymphoid_px(number)
    rgb[:, :width] = draw_tissue("lymphoid", width, HEIGHT_PX, number)
    return rgb


def annotate(path, **spans):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(left, 0, right, HEIGHT_PX)),
            "properties": {"classification": {"name": label}},
        }
        for label, (left, right) in spans.items()
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("concepts")
    (folder / "slides").mkdir()
    for number, name in enumerate(NAMES):
        write_slide(folder / "slides" / name, draw(number), 1.0)
    for number in range(3):
        spans = {"Lymphoid": (0, lymphoid_px(number)), "Stroma": (512, WIDTH_PX)}
        annotate(folder / f"marks/case-{number}.geojson", **spans)
    table = pd.DataFrame({"slide": NAMES, "patient": [f"=p{n}" for n in range(6)]})
    recipe = {"tile_px": TILE_PX, "tile_mpp": [1.0, 2.0], "mask": "none", "keep_features": True}
    wsidask.index(
        folder / "slides", folder / "store.zarr", metadata=table, workers=1, progress=False, **recipe
    )
    return folder


@pytest.fixture(scope="module")
def archive(folder):
    return wsidask.open(folder / "store.zarr")


@pytest.fixture(scope="module")
def concept(archive, folder):
    return archive.learn(folder / "marks", label="lymphoid")


@pytest.fixture
def copied(folder, tmp_path):
    return wsidask.open(shutil.copytree(folder / "store.zarr", tmp_path / "copy.zarr"))


def assert_drawn_shares(measures):
    for row in measures:
        assert row["share"] == pytest.approx(lymphoid_px(NAMES.index(row["slide_id"])) / WIDTH_PX, abs=0.06)


def test_annotation_files_teach_by_label(archive, concept, folder, tmp_path):
    assert (concept.name, concept.accuracy.patients, concept.accuracy.auc) == ("lymphoid", 3, 1)
    assert_drawn_shares(archive.measure(concept))
    with pytest.raises(InputError, match="lymphoid, stroma; choose one with --label"):
        archive.learn(folder / "marks")
    annotate(tmp_path / "case-2.geojson", Lymphoid=(0, lymphoid_px(2)))
    against_the_rest = archive.learn(tmp_path / "case-2.geojson", label="Lymphoid")
    assert [(example.like, len(example.cells)) for example in against_the_rest.examples] == [
        (True, 9),
        (False, 9),
    ]
    assert_drawn_shares(archive.measure(against_the_rest))


def test_pictures_teach_but_cannot_be_learned_again(copied, tmp_path):
    (tmp_path / "like").mkdir()
    Image.fromarray(draw_tissue("lymphoid", 256, 256, 50)).save(tmp_path / "like/secret-name.png")
    concept = copied.learn(tmp_path / "like", draw_tissue("stroma", 384, 256, 51), name="pictured", mpp=1.0)
    assert_drawn_shares(copied.measure(concept))
    assert b"secret" not in concept.to_json()
    copied.remove(NAMES[5])
    copied.refit(workers=1, progress=False)
    with pytest.raises(InputError, match=r"'pictured'.*refit.*outside the archive"):
        copied.measure(concept)


def test_after_a_refit_it_is_learned_again_without_a_removed_patient(copied, concept):
    copied.remove(patient="=p0")
    copied.refit(workers=1, progress=False)
    measures = copied.measure(concept)
    assert "learned again from 4 of its 6 examples" in measures.notes[0]
    assert measures.concept.classifier != concept.classifier
    assert NAMES[0] not in repr(measures) + measures.concept.to_json().decode()
    assert_drawn_shares(measures)
    assert copied.relearn(measures.concept) is measures.concept


def test_a_concept_keeps_to_its_scale(archive, concept):
    coarse = archive.learn(Region(NAMES[2], 0, 0, 256, 256), Region(NAMES[2], 512, 0, 256, 256), tile_mpp=2.0)
    assert archive.search(coarse).tile_mpp == 2.0
    assert {row.width for row in archive.measure(coarse)} == {2 * TILE_PX}
    with pytest.raises(InputError, match="'lymphoid' was learned on tiles of 128 µm"):
        archive.search(concept, tile_mpp=2.0)


def test_marks_of_every_form_refine(archive, folder):
    query, drawn = Region(NAMES[2], 0, 0, 128, 128), wsidask.read_annotations(folder / "marks/case-2.geojson")
    like = [archive.search(query)[0], draw_tissue("lymphoid", 300, 200, 7), drawn[0]]
    hits = archive.search(
        query, k=8, like=like, unlike=[drawn[1], Region(NAMES[0], 500, 10, 200, 300)], mpp=1
    )
    assert all(hit.x < lymphoid_px(NAMES.index(hit.slide_id)) for hit in hits)
    assert all(0 <= hit.strength <= 1 for hit in hits)


def test_a_map_takes_what_measure_counts_on_any_slide(archive, concept, folder, tmp_path):
    found = wsidask.similarity_map(NAMES[4], concept, archive=archive)
    (row,) = archive.measure(concept, where={"slide_id": NAMES[4]})
    assert found.taken.mean() == row.share
    assert found.similarity[:, :2].min() > 0.5 > found.similarity[:, 2:].max()
    (region,) = found.to_geojson()["features"]
    assert shapely.geometry.shape(region["geometry"]).equals(shapely.box(0, 0, 256, HEIGHT_PX))
    assert region["properties"]["classification"] == {"name": "lymphoid"}

    write_slide(tmp_path / "new.tiff", np.kron(draw(8), np.ones((2, 2, 1), np.uint8)), 0.5)
    outside = wsidask.similarity_map(tmp_path / "new.tiff", concept, archive=archive)
    assert (outside.cell_px, outside.width_px) == (2 * TILE_PX, 2 * WIDTH_PX)
    assert np.array_equal(outside.taken, np.indices((3, 6))[1] < 3)


def test_patches_show_their_hits_at_the_resolution_asked_for(archive, concept, tmp_path):
    hits = archive.search(concept, k=5, size=1)
    hits.export(tmp_path / "patches", mpp=2.0)
    table = pd.read_csv(tmp_path / "patches/patches.csv")
    assert table[["slide_id", "x", "y"]].equals(hits.to_pandas()[["slide_id", "x", "y"]])
    assert np.allclose(table.score, [hit.score for hit in hits])
    assert table.patient.str.startswith("'=p").all()
    for hit, file in zip(hits, table.file, strict=True):
        patch = np.asarray(Image.open(tmp_path / "patches" / file), float)
        assert patch.shape == (64, 64, 3)
        assert abs(patch - hit.pixels(64)).mean() < 2
    with pytest.raises(InputError, match="earlier export"):
        hits.export(tmp_path / "patches")
    with pytest.raises(InputError, match="at most 8,192"):
        hits.export(tmp_path / "huge", mpp=0.01)


def test_workers_export_the_same_patches_and_a_lost_slide_costs_only_its_own(
    folder, concept, client, tmp_path
):
    hits = wsidask.open(folder / "store.zarr", client=client).search(concept, k=6, size=1, per_slide=2)
    lost = folder / "slides" / hits[0].slide_id
    lost.rename(tmp_path / "away")
    try:
        table = hits.export(tmp_path / "patches")
    finally:
        (tmp_path / "away").rename(lost)
    for hit, row in zip(hits, table, strict=True):
        assert (row.file is None) == bool(row.problem) == (hit.slide_id == lost.name)
        assert not row.file or np.array_equal(Image.open(tmp_path / "patches" / row.file), hit.pixels())


def test_a_removed_patient_s_hits_are_not_exported(copied, concept, tmp_path):
    hits = copied.search(concept)
    copied.remove(hits[0].slide_id)
    with pytest.raises(NotFoundError, match="no longer in the archive"):
        hits.export(tmp_path / "patches")
    assert not (tmp_path / "patches").exists()


def test_the_commands(folder, tmp_path):
    def run(*arguments):
        done = run_cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    store, concept = folder / "store.zarr", ("--concept", "lymphoid.json")
    like = [f"{NAMES[number]}:0,0,128,384" for number in range(2)]
    (tmp_path / "unlike.csv").write_text(f"slide_id,x,y,width,height\n{NAMES[0]},384,0,384,384\n")
    learned = run("learn", store, "--like", *like, "--unlike", "unlike.csv", "--out", "lymphoid.json")
    assert "'lymphoid', from 3 examples" in learned.stderr
    assert "no concept" in run_cli("learn", store, "--like", *like, "--out", tmp_path / "unlike.csv").stderr
    measured = run("measure", store, *concept, "--format", "csv")
    assert "too few patients" in measured.stderr
    assert_drawn_shares(pd.read_csv(io.StringIO(measured.stdout)).to_dict("records"))
    hits = json.loads(run("search", store, *concept, "-k", 3, "--format", "json", "--export", "out").stdout)
    assert len(hits) == len(list(tmp_path.glob("out/*.png"))) == 3
    run("map", NAMES[4], "--store", store, *concept)
    assert {path.name.partition(".")[2] for path in tmp_path.glob("similarity-map.*")} == {
        "png",
        "npy",
        "regions.geojson",
    }
