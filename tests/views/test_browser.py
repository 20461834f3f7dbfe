"""The viewer's job, done in a browser."""

import csv
import json
import re

import cv2
import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile

import wsidask
from tests.views.browsing import (
    answer_prompt,
    downloaded,
    drag_box,
    edges,
    is_inside,
    on_screen,
    search_box,
    settle,
    visiting,
)
from tests.views.nginx import NGINX, PASSWORD, department
from tests.views.samples import MARKUP, MARKUP_SLIDE, Page, assert_inert
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide
from wsidask.views.viewer import serving

expect = pytest.importorskip("playwright.sync_api").expect
BOX = (260, 10, 500, 500)
TIMES = "\N{MULTIPLICATION SIGN}"


def names(hits):
    return [hit.slide_id for hit in hits]


def microns_a_pixel(page, side, mpp):
    return 500 * mpp / (on_screen(page, 500, 0, side)[0] - on_screen(page, 0, 0, side)[0])


def test_a_new_case_is_compared_kept_and_handed_on(browser, serve, archive, tmp_path):
    case, token, version = tmp_path / "case.tiff", "the-token-of-this-test", archive.version
    write_slide(case, draw_tissue("glands", 1100, 800, 20).repeat(2, 0).repeat(2, 1), mpp=0.5)
    with serve(token=token) as viewer, visiting(browser, viewer.link) as page:
        settle(page)
        page.set_input_files("#slide-file", case)
        expect(page.locator("#left .title")).to_have_text("case.tiff")
        search_box(page, 512, 512, 1024, 1024)
        box = page.evaluate("history.state.query.box")
        assert box == pytest.approx([512, 512, 1024, 1024], abs=8)
        hits = archive.search(Region(case, *box))
        expect(page.locator("#hits .name")).to_have_text(names(hits))

        page.keyboard.press("ArrowRight")
        expect(page.locator("#right .title")).to_have_text(hits[0].slide_id)
        page.click(f"#powers >> text=20{TIMES}")
        page.keyboard.press("k")
        answer_prompt(page, MARKUP)
        expect(page.locator("#panel-review")).to_have_text("Review (1)")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_have_text(f"Hit 2 of {len(hits)}")
        expect(page.locator("#right .title")).to_have_text(hits[1].slide_id)
        scales = microns_a_pixel(page, "left", 0.5), microns_a_pixel(page, "right", 1.0)
        assert scales == pytest.approx((0.5, 0.5), rel=0.01)
        [[left, top, right, bottom]] = edges(page.locator("#right .map"))
        middle = on_screen(page, hits[1].x + hits[1].width / 2, hits[1].y + hits[1].height / 2, "right")
        assert middle == pytest.approx([(left + right) / 2, (top + bottom) / 2], abs=3)
        page.mouse.move(*middle)
        page.mouse.wheel(0, 200)
        expect(page.locator("#left .power")).not_to_have_text(f"20{TIMES}")
        assert microns_a_pixel(page, "left", 0.5) == pytest.approx(
            microns_a_pixel(page, "right", 1), rel=0.01
        )

        page.locator("#hits .keep").nth(1).click()
        expect(page.locator("#panel-review")).to_have_text("Review (2)")
        page.click("#panel-review")
        page.locator("#kept textarea").nth(1).fill(f"Like ours {MARKUP}")
        expect(page.locator("#kept .author").nth(1)).to_contain_text("Saved")
        page.click("#review-link")
        link = page.input_value("#prompt-value")

    with serve(token=token, port=int(viewer.url.rpartition(":")[2])), visiting(browser, link) as colleague:
        expect(colleague.locator("#review-name")).to_have_text(MARKUP)
        expect(colleague.locator("#kept .name")).to_have_text(names(hits[:2]))
        expect(colleague.locator("#kept textarea").nth(1)).to_have_value(f"Like ours {MARKUP}")
        colleague.locator("#kept .open").nth(1).click()
        expect(colleague.locator(".pane .title")).to_have_text(["case.tiff", hits[1].slide_id])
        report = Page(downloaded(colleague, "#review-report"))
        assert len(report.find("article")) == 2
        assert all(report.pictures(alt) for alt in ("The query", "Hit 1", "Hit 2"))
        assert f"Like ours {MARKUP}" in report.text
        assert_inert(report)
    assert archive.refresh().version == version


def test_the_map_and_qupath_follow_the_open_hit(page, viewer, hits):
    assert viewer.token not in page.url
    expect(page.locator("#rerank")).to_be_hidden()
    search_box(page, *BOX)
    expect(page.locator("#hits .figures").first).to_contain_text(f"strength {hits[0].strength:.2f}")
    expect(page.locator("#method")).to_contain_text(f"searched at10{TIMES} (1 µm/px)")
    expect(page.locator("#tally")).to_contain_text(MARKUP)
    page.locator("#hits .open").first.click()
    page.uncheck("#beside")
    expect(page.locator("#left")).to_be_hidden()
    page.check("#similar")
    expect(page.locator("#right .similarity")).to_be_visible()
    corners = on_screen(page, 0, 0, "right") + on_screen(page, 1024, 768, "right")
    assert edges(page.locator("#right .similarity")) == [pytest.approx(corners, abs=3)]
    assert json.loads(downloaded(page, "#qupath"))["features"][0] == hits.to_geojson()["features"][0]


def test_marks_refine_a_search_and_become_a_concept(page, archive):
    query, shown = Region("a.tiff", 256, 256, 256, 256), page.locator("#hits .name")
    hits = archive.search(query)
    search_box(page, 260, 260, 250, 250)
    like, unlike = [hits[0], hits[3]], [hits[-1]]
    for hit in [*like, *unlike]:
        page.locator("#hits .like" if hit in like else "#hits .unlike").nth(hit.rank - 1).click()
    expect(page.locator("#marks-count")).to_have_text("2 like, 1 unlike")
    page.click("#apply-marks")
    expect(page.locator("#hits .figures").first).to_contain_text("score")
    expect(shown).to_have_text(names(archive.search(query, like=like, unlike=unlike)))

    page.click("#save-concept")
    answer_prompt(page, "glands")
    concept = archive.learn(like=[query, *like], unlike=unlike)
    expect(page.locator("#concept-about")).to_contain_text("From 3 like and 1 unlike")
    expect(shown).to_have_text(names(archive.search(concept)))
    page.check("#similar")
    expect(page.locator("#left .legend")).to_contain_text("glands")
    table = list(csv.DictReader(downloaded(page, "#concept-slides").splitlines()))
    assert [float(row["share"]) for row in table] == pytest.approx(
        [r.share for r in archive.measure(concept)]
    )
    assert "'=1+2" in [row["diagnosis"] for row in table]

    page.click("#concept-suggest")
    expect(shown).to_have_text(names(archive.suggest(concept)))
    page.locator("#hits .unlike").first.click()
    page.click("#apply-marks")
    expect(page.locator("#concept-about")).to_contain_text("From 3 like and 2 unlike")
    assert wsidask.read_concept(downloaded(page, "#concept-file").encode()).name == "glands"
    page.click("#tab-saved")
    expect(page.locator("#concepts")).to_contain_text("glands5 marks")


def test_a_snapshot_is_shown_at_the_magnification_found_and_noise_is_called_foreign(page, folder, tmp_path):
    crop = tifffile.imread(folder / "slides" / "d.tiff")[:512, :512]
    imagecodecs.imwrite(tmp_path / "shot.png", crop.repeat(2, 0).repeat(2, 1))
    page.set_input_files("#file", tmp_path / "shot.png")
    expect(page.locator("#hits .name").first).to_have_text("d.tiff")
    expect(page.locator("#method")).to_contain_text(f"20{TIMES} (0.5 µm/px), as found")
    page.keyboard.press("ArrowRight")
    assert microns_a_pixel(page, "left", 0.5) == pytest.approx(microns_a_pixel(page, "right", 1), rel=0.01)
    expect(page.locator("#warning")).to_be_hidden()

    imagecodecs.imwrite(
        tmp_path / "noise.png", np.random.default_rng(0).integers(0, 255, (512, 512, 3), "u1")
    )
    page.set_input_files("#file", tmp_path / "noise.png")
    expect(page.locator("#warning")).to_contain_text("Nothing like this")
    expect(page.locator("#votes")).to_be_hidden()


def test_hits_are_reranked_where_a_model_is_configured(browser, folder, tmp_path):
    slides = [folder / "slides" / f"{letter}.tiff" for letter in "abce"]
    archive = wsidask.index(slides, tmp_path / "kept.zarr", keep_features=True, workers=1)
    hits = archive.search(slide="a.tiff", box=(256, 0, 512, 512), rerank="features")
    with (
        serving(archive, port=0, rerank="features", state=tmp_path / "kept") as viewer,
        visiting(browser, f"{viewer.link}#a.tiff") as page,
    ):
        page.check("#rerank")
        search_box(page, *BOX)
        expect(page.locator("#method")).to_contain_text("re-ranked byfeatures")
        expect(page.locator("#hits .name")).to_have_text(names(hits))
        page.locator("#hits .keep").first.click()
        answer_prompt(page, "Board")
        expect(page.locator("#kept .figures")).to_contain_text(f"similarity {hits[0].similarity:.2f}")


def test_filters_narrow_the_list_and_the_hits(page):
    page.click("#whole")
    page.fill("#find", "age>=70")
    page.press("#find", "Enter")
    expect(page.locator("#slides .row")).to_have_text([MARKUP_SLIDE + MARKUP])
    page.check("#narrow")
    expect(page.locator("#hits .name")).to_have_text([MARKUP_SLIDE])
    page.click("#filters button")
    expect(page.locator("#hits .name")).to_have_count(6)
    page.fill("#find", "broken")
    expect(page.locator("#count")).to_have_text("1 of 9 slides")
    page.click("#slides button")
    expect(page.locator("#left .blank")).to_contain_text("could not be indexed")


def test_back_and_reload_keep_the_search_and_the_place(page, archive):
    hits, shown = archive.search(slide="a.tiff", box=(256, 256, 256, 256), k=10), page.locator("#hits .name")
    page.select_option("#k", "10")
    search_box(page, 260, 260, 250, 250)
    expect(shown).to_have_text(names(hits))
    page.locator("#hits .open").nth(1).dblclick()
    expect(page.locator("#right .title")).to_have_text(hits[1].slide_id)
    page.keyboard.press("2")
    page.keyboard.press("Shift+ArrowDown")
    place = on_screen(page, 0, 0, "right")
    page.reload()
    expect(page.locator("#hits [aria-current=true] .rank")).to_have_text("2")
    expect(page.locator("#k")).to_have_value("10")
    expect(page.locator(".pane .power")).to_have_text([f"5{TIMES}"] * 2)
    assert on_screen(page, 0, 0, "right") == pytest.approx(place, abs=3)

    page.go_back()
    expect(page.locator("#right")).to_be_hidden()
    expect(shown).to_have_text(names(hits))
    page.go_back()
    expect(shown).to_have_count(0)
    expect(page.locator("#intro")).to_be_visible()
    page.evaluate("(name) => (location.hash = name)", MARKUP_SLIDE)
    expect(page.locator("#left .title")).to_have_text(MARKUP_SLIDE)


def test_hasty_hands_and_a_narrow_window(page):
    page.dblclick("#rectangle")
    expect(page.locator("#rectangle")).to_have_attribute("aria-pressed", "true")
    page.press("#find", "Escape")
    expect(page.locator("#rectangle")).to_have_attribute("aria-pressed", "false")
    drag_box(page, *BOX)
    page.keyboard.press("Escape")
    page.mouse.up()
    expect(page.locator("#intro")).to_be_visible()

    fitted = on_screen(page, 0, 0) + on_screen(page, 1100, 800)
    at_once = "(all) => all.forEach((one) => document.querySelector(one).click())"
    page.evaluate(at_once, ["#powers :last-child", "#slides [value='c.tiff']", "#slides [value='b.tiff']"])
    expect(page.locator("#left .title")).to_have_text("b.tiff")
    assert on_screen(page, 0, 0) + on_screen(page, 1100, 800) == pytest.approx(fitted, abs=3)

    page.set_viewport_size({"width": 700, "height": 800})
    page.click("#whole")
    expect(page.locator("#hits .tile").first).to_be_in_viewport()
    assert page.locator("#left .map").bounding_box()["width"] > 500


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_two_colleagues_share_a_review_through_nginx(browser, archive, tmp_path):
    def as_user(name, link):
        credentials = {"username": name, "password": PASSWORD}
        return visiting(browser, link, http_credentials=credentials, ignore_https_errors=True)

    with (
        department(archive, ["first", "second"], state=tmp_path / "state") as viewer,
        as_user("first", f"{viewer.link}#a.tiff") as page,
    ):
        expect(page.locator("#user")).to_have_text("Signed in as first")
        search_box(page, *BOX)
        page.locator("#hits .keep").first.click()
        answer_prompt(page, "Board")
        page.click("#panel-review")
        page.click("#review-link")
        link = page.input_value("#prompt-value")
        page.click("#prompt-cancel")
        assert re.fullmatch(rf"{viewer.link}#review=\w+", link)
        with as_user("second", link) as other:
            other.fill("#kept textarea", "I agree")
            expect(page.locator("#kept textarea")).to_have_value("I agree")
        expect(page.locator("#kept .author")).to_contain_text("second")


def test_a_core_that_lies_at_a_slant_is_outlined_and_pictured_straight(browser, tmp_path):
    flat = np.full((2300, 2300, 3), 244, np.uint8)
    flat[1024:1536, 0:2048] = draw_tissue("glands", 2048, 512, 60)
    turn = cv2.getRotationMatrix2D((1024, 1280), 45, 1) + np.array([[0, 0, 128], [0, 0, -128]])
    write_slide(tmp_path / "flat.tiff", flat, mpp=1.0)
    write_slide(
        tmp_path / "slant.tiff", cv2.warpAffine(flat, turn, (2300, 2300), borderValue=[244] * 3), mpp=1.0
    )
    archive = wsidask.index(tmp_path, tmp_path / "cores.zarr", workers=1)
    hits = archive.search(slide="flat.tiff", box=(0, 1024, 2048, 512), k=1)
    outline = shapely.Polygon(hits[0].outline)
    assert outline.area < 0.7 * hits[0].width * hits[0].height
    assert shapely.geometry.shape(hits.to_geojson()["features"][0]["geometry"]).equals(outline)
    report = Page(hits._repr_html_())
    assert report.find("path", **{"class": "found"})
    straight, boxed = ((rgb[..., 1] < 235).mean() for rgb in (report.pictures("Hit 1")[0], hits[0].pixels()))
    assert straight > 1.5 * boxed

    with (
        serving(archive, port=0, state=tmp_path / "state") as viewer,
        visiting(browser, f"{viewer.link}#flat.tiff") as page,
    ):
        search_box(page, 10, 1030, 2030, 500)
        page.keyboard.press("ArrowRight")
        inside = [
            on_screen(page, *point, "right")
            for point in (outline.centroid.coords[0], (hits[0].x + 99, hits[0].y + 99))
        ]
        assert [is_inside(page.locator("#right .found").first, point) for point in inside] == [True, False]
        expect(page.locator("#hits .bar").first).to_contain_text("in 2 rows")
