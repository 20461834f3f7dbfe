"""Learning, searching, measuring and asking, on codes whose kinds are known."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import wsidask
from tests.concepts.planted import LIKE, SOUGHT, UNLIKE, box, is_sought, name, noisy, planted_archive
from tests.support import running_cluster
from wsidask import CodeMatrix
from wsidask.errors import InputError

TILE_MM2 = 0.256**2


def places(hits):
    return [(hit.slide_id, hit.x, hit.y) for hit in hits]


def marked(regions):
    return {(region.slide, region.x, region.y) for region in regions}


def test_measures_are_the_planted_areas(archive, concept):
    table = archive.measure(concept).to_pandas()
    columns = table.slide_id.str[-2:].astype(int) % 5
    assert list(table.columns[:3]) == ["slide_id", "area_mm2", "share"]
    assert list(table.columns[-2:]) == ["patient", "site"]
    assert columns.tolist() == sorted([0, 1, 2, 3, 4] * 4, reverse=True)
    assert np.allclose(table.share, columns / 8)
    assert np.allclose(table.area_mm2, 5 * columns * TILE_MM2)
    assert ((table.x < 256 * columns) == (table.score > 0.5)).all()
    assert (table.accuracy == 1).all()
    assert {row.site for row in archive.measure(concept, where={"site": "B"})} == {"B"}


def test_a_patient_s_row_adds_up_their_slides(archive, concept):
    rows = {row.patient: row for row in archive.measure(concept, by="patient")}
    assert len(rows) == 10
    assert (rows["case-1"].slides, rows["case-1"].share, rows["case-1"].site) == (2, 5 / 16, None)
    assert rows["case-1"].area_mm2 == pytest.approx(25 * TILE_MM2)
    assert rows["case-2"].slide_id == name(4)
    assert not archive.measure(concept, where={"slide_id": "none"}, by="patient")


def test_accuracy_needs_several_patients(archive, concept):
    assert (concept.accuracy.patients, concept.accuracy.auc) == (5, 1)
    few = archive.learn([box(2, row, 0) for row in range(5)] + [box(3, 0, 0)], UNLIKE)
    measures = archive.measure(few)
    assert few.accuracy.auc is measures[0].accuracy is None
    assert "too few patients" in measures.notes[0]


def test_a_search_by_concept_keeps_to_the_filters_and_caps(archive, concept):
    hits = archive.search(concept, k=30)
    assert len(hits) == 30
    assert all(map(is_sought, hits))
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert max(Counter(hit.slide_id for hit in hits).values()) == 3
    capped = archive.search(concept, k=9, per_patient=1, where={"site": ["A", "B"]})
    assert len({hit.patient for hit in capped}) == 9
    assert {hit.site for hit in capped} == {"A", "B"}
    assert "case-4" not in {hit.patient for hit in archive.search(concept, k=99, patient="case-4")}
    assert max(Counter(hit.site for hit in archive.search(concept, per={"site": 2})).values()) == 2
    assert {(hit.width, hit.height) for hit in archive.search(concept, size=2)} == {(512, 512)}


def test_a_concept_s_own_marks_are_not_its_hits(archive, concept):
    everything = {"k": 800, "per_slide": 40}
    hits = archive.search(concept, **everything)
    assert len(hits) == 790
    assert not marked(LIKE) & set(places(hits))
    assert "the concept does not take them" in " ".join(hits.notes)
    assert marked(LIKE) <= set(places(archive.search(concept, include_own=True, **everything)))


def test_suggestions_are_uncertain_new_and_from_many_patients(archive, concept):
    tiles = archive.suggest(concept, k=10)
    assert len({tile.patient for tile in tiles}) == 10
    assert not marked(LIKE + UNLIKE) & set(places(tiles))
    doubts = [abs(hit.score - 0.5) for hit in archive.search(concept, k=800, per_slide=40)]
    assert max(abs(tile.score - 0.5) for tile in tiles) < np.median(doubts)
    answers = [t for t in tiles if is_sought(t)], [t for t in tiles if not is_sought(t)]
    grown = archive.learn(*answers, concept=concept)
    assert (grown.name, len(grown.examples)) == ("sought", 20)


def test_hits_teach_what_their_regions_do(archive):
    like, unlike = (archive.search(box(4, 0, column, 2, 2)) for column in (0, 6))
    assert archive.learn(like, unlike) == archive.learn(
        *([h.to_region() for h in hits] for hits in (like, unlike))
    )


def test_a_file_gives_the_same_concept_and_holds_no_codes(archive, concept, tmp_path):
    concept.save(tmp_path / "concept.json")
    text = (tmp_path / "concept.json").read_text()
    assert wsidask.read_concept(tmp_path / "concept.json") == concept
    assert len(text) < 2000
    assert json.loads(text)["examples"][0] == {"like": True, "slide_id": name(1), "cells": [[0, 0]]}
    assert "case-" not in text


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content | {"wsidask_concept": 2},
        lambda content: content | {"classifier": content["classifier"] | {"weights": [1] * 63}},
        lambda content: content | {"classifier": content["classifier"] | {"weights": [64] * 64}},
        lambda content: content | {"examples": [{"like": True, "cells": [[-1, 0]]}]},
        lambda content: [content],
    ],
)
def test_a_damaged_file_is_refused_by_name(concept, tmp_path, change):
    (tmp_path / "bad.json").write_text(json.dumps(change(json.loads(concept.to_json()))))
    with pytest.raises(InputError, match=r"bad\.json is no concept"):
        wsidask.read_concept(tmp_path / "bad.json")


def test_on_other_codes_a_concept_is_learned_again_or_refused(archive, concept, tmp_path):
    flipped = [(n, CodeMatrix(~archive.codes(n).codes, archive.codes(n).tissue)) for n in archive.entries]
    again = wsidask.index_codes(flipped, tmp_path / "flipped.zarr").measure(concept)
    assert "learned again" in again.notes[0]
    assert {r.slide_id: r.share for r in again} == {r.slide_id: r.share for r in archive.measure(concept)}
    strangers = wsidask.index_codes(
        [(f"other-{n}", matrix) for n, matrix in flipped], tmp_path / "other.zarr"
    )
    with pytest.raises(InputError, match=r"'sought'.*too few of its examples"):
        strangers.search(concept)


def test_a_removed_patient_does_not_come_back(tmp_path):
    archive = planted_archive(tmp_path / "store.zarr")
    concept = archive.learn(LIKE, UNLIKE)
    archive.remove(patient="case-0")
    results = archive.measure(concept), archive.search(concept, k=99), archive.suggest(concept)
    assert name(1) not in "".join(map(repr, [*results, *results[0]]))
    assert name(1).encode() not in archive.relearn(concept).to_json()


def test_refining_follows_the_marks_and_never_returns_them(archive):
    query = box(4, 0, 3, 1, 2)  # half the sought kind, and half another
    first = archive.search(query, k=5, turn=False)
    like, unlike = [box(9, 0, 0, 2, 2)], [box(7, 0, 5, 3, 3), box(10, 0, 0)]
    assert not any(map(is_sought, first))
    assert any(map(is_sought, archive.search(query, k=20, like=like, turn=False)))
    for marks in {"unlike": unlike}, {"like": like[0], "unlike": unlike}:
        hits = archive.search(query, k=10, **marks)
        assert hits.route == "refined"
        assert all(map(is_sought, hits))
        assert "case-2" not in {hit.patient for hit in hits}
    again = archive.search(query, k=200, per_slide=40, like=hits[:5], unlike=first)
    assert not set(places(again)) & set(places([*hits[:5], *first]))


def test_a_refined_hit_keeps_the_paper_s_distance(archive):
    query = archive.query(box(4, 0, 0, 2, 2)).matrix.codes.ravel()
    for hit in archive.search(box(4, 0, 0, 2, 2), like=box(9, 0, 0)):
        window = archive.codes(hit.slide_id)[hit.window.slices]
        assert hit.distance == np.bitwise_count(query[:, None] ^ window.codes[window.tissue]).min(1).mean()


def test_whole_slides_can_be_refined(archive):
    hits = archive.search(slide=name(4), k=4, like=name(9), unlike=[name(10), name(1)])
    assert {int(hit.slide_id[-2:]) % 3 for hit in hits} == {0}  # the other kind of the like slide
    assert (hits[0].width, hits[0].height) == (8 * 256, 6 * 256)


def test_a_refined_long_query_finds_its_tissue_upright(tmp_path):
    rng, upright = np.random.default_rng(0), np.indices((12, 12))[1] == 5
    pairs = [(f"other-{n}", CodeMatrix(noisy(np.full((12, 12), 1 + n % 3), rng))) for n in range(6)]
    pairs.append(("core", CodeMatrix(noisy(np.full((12, 12), SOUGHT), rng), upright)))
    archive = wsidask.index_codes(pairs, tmp_path / "store.zarr")
    query = CodeMatrix(noisy(np.full((1, 8), SOUGHT), rng))
    assert archive.search(query, unlike=wsidask.Region("other-0", 0, 0, 256, 256))[0].slide_id == "core"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, c: a.learn([], UNLIKE), "at least one like"),
        (lambda a, c: a.learn(LIKE, LIKE[0]), "both as like and as unlike"),
        (lambda a, c: a.learn([LIKE[0], box(1, 5, 0)]), r"example Region\('slide-01'.*no tissue"),
        (lambda a, c: a.learn(LIKE, label="tumour"), "no annotation has the class"),
        (lambda a, c: a.search(c, like=LIKE), "learn"),
        (lambda a, c: a.search(c, distance="far"), "does not apply to a concept"),
        (lambda a, c: a.search(c, k=0), "k must be"),
        (lambda a, c: a.search(c, size=0), "size must be"),
        (lambda a, c: a.search(LIKE[0], size=2), "size"),
        (lambda a, c: a.measure(c, by="site"), "by slide or by patient"),
        (lambda a, c: a.measure(LIKE), "read_concept"),
        (lambda a, c: a.search(c).export("unused"), "no pixels"),
    ],
)
def test_what_cannot_be_done_is_refused(archive, concept, call, message):
    with pytest.raises(InputError, match=message):
        call(archive, concept)


def test_workers_give_the_same_results(tmp_path):
    for first in 0, 10:  # Each call writes a segment.
        rng = np.random.default_rng(first)
        pairs = [
            (name(n), CodeMatrix(noisy(rng.integers(0, 4, (6, 8)), rng))) for n in range(first, first + 10)
        ]
        table = pd.DataFrame({"slide": [slide for slide, _ in pairs], "patient": list("aabbccddee")})
        local = wsidask.index_codes(pairs, tmp_path / "store.zarr", metadata=table)

    def results(archive):
        concept = archive.learn(LIKE, UNLIKE)
        found = archive.search(concept, per_patient=2), archive.search(LIKE[0], like=LIKE[1:], unlike=UNLIKE)
        return concept, [r.to_dicts() for r in (*found, archive.measure(concept), archive.suggest(concept))]

    with running_cluster(tmp_path / "cluster") as cluster:
        assert results(wsidask.open(local.url, client=cluster.client)) == results(local)


def test_the_flags_names_are_keywords_and_a_file_stands_for_its_concept(archive, tmp_path):
    concept = archive.learn(LIKE, UNLIKE, name="sought", out=(file := tmp_path / "sought.json"))
    assert wsidask.read_concept(file) == archive.relearn(file) == concept
    for given in concept, file:
        assert places(archive.search(concept=given)) == places(archive.search(concept))
        assert archive.measure(concept=given).to_dicts() == archive.measure(concept).to_dicts()
        found = wsidask.similarity_map(name(3), concept=given, archive=archive)
        assert found.taken.sum() == 15
    with pytest.raises(InputError, match="no pixels"):
        archive.search(concept=file, export=tmp_path / "patches")


def test_the_tally_counts_only_hits_that_the_concept_takes(archive, concept):
    hits = archive.search(concept, k=20, per_slide=1, size=1)
    taken = {hit.slide_id for hit in hits if hit.score > 0.5}
    assert len(taken) < len(hits)
    assert sum(hits.vote("site").values()) == len(taken)
