from dataclasses import replace

import numpy as np
import pytest

import wsidask
from tests.queries.conftest import varied_slide
from tests.support import random_matrix
from wsidask import Region
from wsidask.archive.ranking import calibration
from wsidask.demo import draw_tissue
from wsidask.encoding.typicality import Typicality
from wsidask.errors import InputError

BOX = 256, 256, 512, 512


@pytest.mark.parametrize("side", [2, 5])
def test_the_best_hits_of_left_out_patients_have_evenly_spread_strengths(coded, side):
    found = np.sort([coded.search(varied_slide(seed, side), k=1)[0].strength for seed in range(200, 350)])
    assert np.abs(found - np.linspace(0, 1, len(found))).max() < 0.2


def test_strength_follows_the_distance_and_cuts_hits(coded):
    hits = coded.search(Region("s001", *BOX), k=50, include_own=True)
    strengths = [hit.strength for hit in hits]
    assert hits.columns[7:9] == ["distance", "strength"]
    assert strengths == sorted(strengths, reverse=True)
    assert strengths[0] == 1 > strengths[-1]
    strong = coded.search(Region("s001", *BOX), k=50, include_own=True, min_strength=strengths[9])
    assert list(strong) == [hit for hit in hits if hit.strength >= strengths[9]]
    with pytest.raises(InputError, match="from 0 to 1"):
        coded.search(Region("s001", *BOX), min_strength=50)


def test_unrelated_codes_are_told_that_nothing_matches(coded):
    hits = coded.search(random_matrix(5, 3, 3))
    assert all(hit.weak for hit in hits)
    assert "Nothing matches well" in hits.notes[0]
    assert "20 of 20 hits were left out" in coded.search(random_matrix(5, 3, 3), min_strength=0.1).notes[0]


def test_a_calibration_is_kept_until_the_archive_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "_WORTH_KEEPING_TILES", 1)
    runs, measure = [], calibration._best_distances
    monkeypatch.setattr(calibration, "_best_distances", lambda *given: runs.append(1) or measure(*given))
    wsidask.index_codes([(f"s{number}", varied_slide(number)) for number in range(8)], tmp_path)
    assert wsidask.open(tmp_path).search(Region("s0", *BOX)) == wsidask.open(tmp_path).search(
        Region("s0", *BOX)
    )
    assert len(runs) == 1
    wsidask.open(tmp_path).remove("s4")
    wsidask.open(tmp_path).search(Region("s0", *BOX))
    assert len(runs) == 2


def test_the_tally_counts_patients_and_weighs_them_by_their_best_hits(coded):
    hits = coded.search(Region("s001", *BOX), k=60, where={"patient": [f"p{n}" for n in range(1, 12)]})
    table = hits.to_pandas()
    best = table.groupby(["diagnosis", "patient"])["strength"].max().groupby("diagnosis")
    assert hits.vote() == best.size().to_dict() != table["diagnosis"].value_counts().to_dict()
    assert {row.label: row.weight for row in hits.tally()} == pytest.approx(best.sum().to_dict())
    assert next(iter(hits.vote())) == best.sum().idxmax()


def pink_noise(channels):
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(512)] * 2)) + 1 / 512
    white = np.random.default_rng(0).normal(size=(channels, 512, 512))
    noise = np.moveaxis(np.fft.ifft2(np.fft.fft2(white) / frequency).real, 0, -1)
    return np.clip(noise / noise.std() * 30 + (215, 150, 195), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("mpp", [1.0, None])
def test_what_is_not_tissue_is_foreign_and_gets_no_tally(drawn, mpp):
    page = np.full((512, 512, 3), 255, np.uint8)
    page[np.random.default_rng(0).random((64, 128)).repeat(8, 0).repeat(4, 1) < 0.1] = 0
    for picture in pink_noise(1), pink_noise(3), page, 255 - draw_tissue("lymphoid", 512, 512, 70):
        hits = drawn.search(picture, mpp=mpp)
        assert (hits.foreign, hits.vote(), hits.tally()) == (True, {}, [])
        assert "unlike all tissue" in hits.notes[0]


@pytest.mark.parametrize("kind", ["glands", "lymphoid", "stroma"])
def test_another_patients_tissue_is_not_foreign(drawn, kind):
    hits = drawn.search(draw_tissue(kind, 512, 512, 71), mpp=1.0)
    assert (hits.foreign, next(iter(hits.vote()))) == (False, kind)


def test_a_fit_with_no_statistics_judges_by_colour_and_says_what_refit_adds(drawn):
    archive = wsidask.open(drawn.url)
    snapshot = archive.source.snapshot
    arrays = {name: array for name, array in snapshot.model.arrays.items() if "typical" not in name}
    snapshot.model = replace(snapshot.model, arrays=arrays)
    hits = archive.search(draw_tissue("glands", 512, 512, 71), mpp=1.0)
    assert not hits.foreign
    assert "`wsidask refit` adds that" in hits.notes[0]
    assert archive.search(pink_noise(3), mpp=1.0).foreign


@pytest.mark.parametrize("mpp", [1.0, None])
def test_a_picture_of_neither_tissue_nor_glass_is_foreign_whatever_its_features(drawn, mpp, monkeypatch):
    monkeypatch.setattr(
        Typicality, "most_oddness", lambda *_: np.inf
    )  # As if fitted on all manner of tissue.
    sky = np.linspace((40, 110, 220), (150, 200, 240), 512)[:, None].repeat(512, 1).astype(np.uint8)
    assert drawn.search(sky, mpp=mpp).foreign


def test_equal_codes_are_strong_even_if_every_slide_has_a_twin(tmp_path):
    twins = [(f"{seed}{side}", random_matrix(seed)) for seed in range(3) for side in "ab"]
    archive = wsidask.index_codes(twins, tmp_path / "store")
    best = archive.search(wsidask.Region("0a", 0, 0, 512, 512))[0]
    assert (best.slide_id, best.distance, best.strength) == ("0b", 0, 1)
