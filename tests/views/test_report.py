import re
import shutil
from html import unescape
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile

import wsidask
from tests.support import random_matrix, random_slides, run_cli
from tests.views.samples import FORMULA, MARKUP, MARKUP_SLIDE, SIGNED_URL, Page, alike, assert_inert
from wsidask import Region, views
from wsidask.errors import InputError, SlideError
from wsidask.reports import pictures, report
from wsidask.tables import parse_where


def page_of(hits, **options):
    return Page(report.report_html(hits, **options))


def test_every_hit_shows_its_own_pixels_and_place(hits, folder, tmp_path):
    views.write_report(hits, tmp_path / "new" / "report.html")
    page = Page((tmp_path / "new" / "report.html").read_text("utf-8"))
    assert len(hits) > 6
    for hit, outline in zip(hits, page.find("rect", **{"class": "found"}), strict=True):
        original = tifffile.imread(hit.url)[hit.y : hit.y + hit.height, hit.x : hit.x + hit.width]
        assert alike(page.pictures(f"Hit {hit.rank}")[0], original)
        assert {side: int(outline[side]) for side in ("x", "y", "width", "height")}.items() <= hit.items()
        assert f"strength {hit.strength:.2f}{' (weak)' * hit.weak} distance {hit.distance:.2f}" in page.text
    [query] = page.pictures("The query")
    assert alike(query, tifffile.imread(folder / "slides" / "a.tiff")[:512, 256:768])
    assert len(page.find("div", **{"class": "frame again"})) == len(hits)
    assert all(f"{label}{count}" in page.text for label, count in hits.vote().items())


@pytest.mark.parametrize("render", [report.report_html, views.hits_html])
def test_users_text_stays_text(archive, render):
    region = Region("a.tiff", 0, 0, 256, 256, name=MARKUP)
    page = Page(render(archive.search_many([region, Region(MARKUP_SLIDE)], k=30)))
    assert all(text in page.text for text in (MARKUP, MARKUP_SLIDE, FORMULA, "https://slides.invalid/a.svs"))
    assert_inert(page)


def test_jupyter_is_told_to_set_no_text_as_a_formula(archive, hits):
    for shown in archive, hits:
        _, outermost = Page(shown._repr_html_()).tags[0]
        assert {"mathjax_ignore", "tex2jax_ignore"} <= set(outermost["class"].split())


def test_a_report_states_its_filter_and_options(archive, hits):
    where = parse_where(["age>=45", f"diagnosis!={MARKUP}", f"link!={SIGNED_URL}"])
    options = {"k": 4, "per_slide": 2, "per_patient": 1, "distance": "far", "include_own": True, "effort": 2}
    page = page_of(archive.search(Region("a.tiff", 0, 0, 256, 256), where=where, **options))
    assert f"age is at least 45; diagnosis is not {MARKUP}; link is not https://" in page.text
    for fact in "4 in all, 2 a slide, 1 a patient", "own patientallowed", "distancefar", "effort2":
        assert fact in page.text
    assert_inert(page)
    plain = page_of(hits).text
    assert "own patientleft out" in plain
    assert "only where" not in plain


def test_an_archive_displays_as_a_summary(archive):
    page = Page(archive._repr_html_())
    assert all(text in page.text for text in ("Archive of 9 slides", "failed1", "lymphoma3", MARKUP))
    assert_inert(page)


@pytest.mark.parametrize(("replacement", "reason"), [(None, "does not exist"), ("d.tiff", "has changed")])
def test_a_lost_or_replaced_slide_gets_a_placeholder(hits, folder, tmp_path, replacement, reason):
    file = Path(hits[0].url)
    shutil.move(file, tmp_path / "kept")
    try:
        if replacement:
            shutil.copy(folder / "slides" / replacement, file)
        page = page_of(hits)
        with pytest.raises(wsidask.WsidaskError, match=reason):
            hits[0].pixels()
    finally:
        shutil.move(tmp_path / "kept", file)
    lost = [hit.rank for hit in hits if hit.url == str(file)]
    assert page.text.count(reason) == len(lost)
    assert [hit.rank for hit in hits if not page.pictures(f"Hit {hit.rank}")] == lost


def test_every_kind_of_query_is_pictured(archive, folder, tmp_path):
    rgb = tifffile.imread(folder / "slides" / "b.tiff")
    imagecodecs.imwrite(tmp_path / "other.png", rgb)
    imagecodecs.imwrite(tmp_path / "snapshot.png", rgb[:300, :400])
    triangle = shapely.Polygon([(200, 200), (900, 200), (200, 900)])
    for query in [
        rgb[:300, :400],
        tmp_path / "snapshot.png",
        Region(tmp_path / "other.png", 250, 10, 300, 270),
        Region("b.tiff", polygon=triangle),
    ]:
        hits = archive.search(query, mpp=1.0, k=1)
        page, (x, y, width, height) = page_of(hits), map(round, hits.query.box)
        assert alike(page.pictures("The query")[0], rgb[y : y + height, x : x + width])
    outline = re.findall(r"(\d+),(\d+)", page.find("path", **{"class": "asked"})[0]["d"])
    searched = shapely.box(256, 256, 768, 768) - shapely.box(512, 512, 768, 768)
    assert shapely.Polygon(np.array(outline, float)).equals(searched)


def test_old_hits_give_no_report_of_a_slide_that_has_since_been_removed(archive, hits):
    archive.remove("a.tiff", "c.tiff")
    page = page_of(hits)
    assert "Left out: " in page.text
    for shown in page.text, str(hits.to_geojson()):
        assert "b.tiff" in shown
        assert not re.search(r"[ac]\.tiff|patient-[02]", shown)


def test_a_single_hit_displays_as_its_card(hits):
    hit = hits[1]
    page = Page(hit._repr_html_())
    assert alike(page.pictures("Hit 2")[0], hit.pixels())
    assert all(text in page.text for text in (hit.slide_id, hit.diagnosis, f"strength {hit.strength:.2f}"))
    assert_inert(page)


def test_a_foreign_query_is_announced_and_gets_no_tally(archive, hits):
    noise = np.random.default_rng(0).integers(0, 255, (512, 512, 3), np.uint8)
    foreign = archive.search(noise, mpp=1.0)
    for shown in page_of(foreign), Page(foreign._repr_html_()):
        assert shown.find("p", **{"class": "warning"})
        assert not shown.find("div", **{"class": "tally"})
    assert "nothing like the query" in foreign.to_geojson()["features"][0]["properties"]["name"]
    assert not page_of(hits).find("p", **{"class": "warning"})


def test_a_concepts_hits_have_scores_and_no_query(archive, hits):
    found = archive.search(archive.learn(like=hits[:2], unlike=hits[-1:], name=MARKUP), k=3)
    page = page_of(found)
    assert f"3 hits for {MARKUP}" in page.text
    assert f"score {found[0].score:.2f}" in page.text
    assert not page.pictures("The query")
    assert found.to_geojson()["features"][0]["properties"]["measurements"]["score"] == found[0].score
    assert_inert(page)


def test_an_archive_of_codes_has_a_report_too(tmp_path):
    archive = wsidask.index_codes(random_slides(range(3)), tmp_path / "codes.zarr")
    page = page_of(archive.search(random_matrix(0, 2, 2), k=2))
    assert "given as codes" in page.text
    assert page.text.count("has no pixels") == 2


def test_notes_and_an_empty_result_are_shown(archive):
    hits = archive.search(slide="a.tiff", box=(0, 0, 256, 256), where={"age": 1})
    assert "0 hits" in page_of(hits).text
    assert hits.notes[0] in page_of(hits).text


def test_hits_past_the_cap_are_listed_without_pictures(hits, monkeypatch):
    monkeypatch.setattr(report, "REPORT_PICTURES", 2)
    monkeypatch.setattr(report, "NOTEBOOK_PICTURES", 2)
    page = page_of(hits)
    assert (len(page.find("article")), len(page.find("tr"))) == (2, len(hits) - 2 + 1)
    assert f"{len(hits) - 2} more hits" in hits._repr_html_()


def test_a_report_never_overwrites_another_kind_of_file(hits, folder):
    with pytest.raises(InputError, match=r"must end in \.html"):
        views.write_report(hits, folder / "cases.csv")


def test_a_picture_that_would_decode_too_much_is_refused(archive, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_DECODED_PIXELS", 300 * 300)
    with archive.open_slide("b.tiff") as slide:
        assert pictures.read(slide, pictures.whole(slide), 275).shape == (200, 275, 3)
        with pytest.raises(SlideError, match="no pyramid level"):
            pictures.read(slide, pictures.whole(slide), 1100)


def test_the_command_reads_a_signed_query_and_keeps_the_signature_out(folder, s3, tmp_path):
    import s3fs

    s3.fs.put_file(str(folder / "slides" / "b.tiff"), f"{s3.url}/query.tiff")
    signed = s3fs.S3FileSystem(**s3.options).sign(f"{s3.url}/query.tiff", expiration=86400)
    done = run_cli("search", folder / "archive.zarr", "--image", signed, "--report", tmp_path / "r.html")
    assert done.returncode == 0, done.stderr
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert page.pictures("The query")
    assert "Signature" in signed
    assert "Signature" not in page.html
    assert "dummy-access-key" not in page.html


def test_all_that_is_written_goes_to_the_users_own_endpoint(folder, s3):
    archive = wsidask.open(folder / "archive.zarr", storage_options=s3.options)
    hits = archive.search(slide="a.tiff", box=(256, 0, 512, 512), k=1)
    hits.save_report(f"{s3.url}/report.html")
    views.write_masks(archive, f"{s3.url}/masks.html")
    views.write_geojson(hits, s3.url)
    written = {path.rpartition("/")[2] for path in s3.fs.ls(s3.url)}
    assert written == {"report.html", "masks.html", f"{hits[0].slide_id}.hits.geojson"}


@pytest.mark.parametrize("part", [slice(1, None), slice(None, None, -1), slice(3, 5)])
def test_each_hit_of_a_slice_keeps_its_own_diagnosis(hits, part, monkeypatch):
    monkeypatch.setattr(report, "REPORT_PICTURES", 3)
    html = page_of(hits[part]).html
    shown = re.findall(r'<p class="label c\d+">(.*)</p>|<td>([^<]*)</td></tr>', html)
    assert [unescape("".join(label)) for label in shown] == [hit.diagnosis for hit in hits[part]]
