"""What the page must get right when the archive changes, the network fails, or the data is awkward."""

import re
from datetime import date
from itertools import combinations

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile

import wsidask
from tests.views.browsing import (
    answer_prompt,
    downloaded,
    drag_box,
    edges,
    is_inside,
    on_screen,
    pictures_loaded,
    search_box,
    settle,
    visiting,
)
from tests.views.client import QUERY
from tests.views.samples import Page
from wsidask import views
from wsidask.demo import draw_tissue, write_slide
from wsidask.views import masks

expect = pytest.importorskip("playwright.sync_api").expect
BOX = (260, 10, 500, 500)


def amend(archive, **columns):
    """As another program would, for the slides a.tiff, b.tiff and so on."""
    slides = [f"{letter}.tiff" for letter in "abcde"][: len(next(iter(columns.values())))]
    wsidask.open(archive.url).metadata(pd.DataFrame({"slide": slides, **columns}))


def add_slide(archive, file, rgb, mpp=1.0, **options):
    write_slide(file, rgb, mpp=mpp)
    wsidask.index([file], archive.url, workers=1, **options)


def colour_at(page, x, y):
    clip = dict(zip(("x", "y", "width", "height"), (*on_screen(page, x, y), 40, 40), strict=True))
    return imagecodecs.png_decode(page.screenshot(clip=clip))[..., :3].mean((0, 1))


def test_words_in_the_list_narrow_the_hits_and_the_report_says_so(page, archive):
    page.fill("#find", "lymph")
    page.select_option("#choices", label="45 (1)")
    page.select_option("#choices", label="55 (1)")
    page.check("#narrow")
    expect(page.locator("#count")).to_have_text("2 of 9 slides")
    search_box(page, *BOX)
    assert set(page.locator("#hits .name").all_text_contents()) == {"b.tiff", "d.tiff"}
    page.fill("#find", "lymph patient-3")
    expect(page.locator("#hits .name", has_text="b.tiff")).to_have_count(0)
    expect(page.locator("#hits .name").first).to_have_text("d.tiff")
    report = Page(downloaded(page, "#report")).text
    assert "age is 45 or 55; the name or metadata has the words “lymph patient-3”" in report
    assert re.search(
        rf"Made on {date.today()} .* from the archive {re.escape(archive.url)}, version \d", report
    )


def test_hits_are_updated_or_marked_stale(page, archive, folder, tmp_path):
    search_box(page, *BOX)
    amend(archive, diagnosis=["adenoma", "amended"])
    expect(page.locator("#hits .tile", has_text="b.tiff").first).to_contain_text("amended")
    expect(page.locator("#stale")).to_be_hidden()
    rgb = tifffile.imread(folder / "slides" / "a.tiff")
    add_slide(archive, tmp_path / "new.tiff", rgb[:768, :1024])
    page.click("#again")
    expect(page.locator("#hits .name").first).to_have_text("new.tiff")
    expect(page.locator("#stale")).to_be_hidden()


@pytest.mark.parametrize("failure", ["refused", "unanswered"])
def test_a_removed_patient_leaves_though_requests_fail(page, archive, failure):
    search_box(page, *BOX)
    page.locator("#hits .tile", has_text="c.tiff").first.locator(".open").click()
    page.keyboard.press("k")
    answer_prompt(page, "Board")
    expect(page.locator("#kept .name")).to_have_text("c.tiff")
    expect(page.locator("#right .about")).to_contain_text("patient-2")
    held = []
    page.route(
        re.compile(r"/api/(?!version)"),
        (lambda r: r.abort()) if failure == "refused" else lambda r: held.append(r),
    )
    wsidask.open(archive.url).remove(patient="patient-2")
    expect(page.locator("body")).not_to_contain_text(re.compile(r"c\.tiff|patient-2"))
    expect(page.locator("img[src*='c.tiff']")).to_have_count(0)
    for route in held:
        route.abort()
    page.unroute_all()
    expect(page.locator("#hits .tile").first).to_be_visible()
    expect(page.locator("#right .blank")).to_contain_text("may have been removed")
    expect(page.locator("#review-fault")).to_contain_text("lost 1 region")
    assert not re.search(r"c\.tiff|patient-2", page.content() + page.url)


def test_a_slide_that_is_indexed_again_shows_its_new_scale_and_pixels(page, archive, tmp_path):
    file, rgb = tmp_path / "late.tiff", draw_tissue("lymphoid", 1100, 800, 30)
    file.write_bytes(b"II*\0 half copied")
    wsidask.index([file], archive.url, workers=1)
    page.click("#slides [value='late.tiff']")
    expect(page.locator("#left .blank")).to_contain_text("could not be indexed")
    add_slide(archive, file, rgb)
    before = colour_at(page, 500, 400)
    expect(page.locator("#left .blank")).to_be_hidden()

    def shown_mpp():
        microns = float(page.locator("#left .length").text_content().split()[0])
        bar_px = page.locator("#left .length").bounding_box()["width"]
        return microns / bar_px * (on_screen(page, 1000, 0)[0] - on_screen(page, 0, 0)[0]) / 1000

    assert shown_mpp() == pytest.approx(1, rel=0.02)
    old = page.locator("#left .leaflet-tile").first.get_attribute("src").rpartition("=")[2]
    add_slide(archive, file, rgb // 2, mpp=0.5)
    expect(page.locator(f"img[src*='{old}']")).to_have_count(0)
    assert colour_at(page, 500, 400) == pytest.approx(before / 2, abs=12)
    assert shown_mpp() == pytest.approx(0.5, rel=0.02)


def test_a_search_that_the_server_let_go_still_gives_its_map_and_report(page, ask, monkeypatch):
    monkeypatch.setattr("wsidask.views.viewer.service.KEPT_SEARCHES", 2)

    def crowd_out():
        for _ in range(2):
            ask("/api/search", QUERY)
        assert ask("/api/result", search=page.evaluate("history.state.search.name")).status == 404

    search_box(page, *BOX)
    first = page.locator("#hits .name").all_text_contents()
    page.click("#whole")
    expect(page.locator("#hits .name")).to_have_count(6)
    page.go_back()
    expect(page.locator("#hits .name")).to_have_text(first)
    crowd_out()
    assert f"{len(first)} hits for a region of a.tiff" in Page(downloaded(page, "#report")).text
    crowd_out()
    page.check("#similar")
    expect(page.locator("#left .similarity")).to_be_visible()

    page.route(
        re.compile("/api/(report|map)"), lambda route: route.fulfill(status=503, json={"error": "no disk"})
    )
    page.click("#report")
    expect(page.locator("#message")).to_contain_text("Saving the report failed. No disk.")
    page.click("#slides [value='b.tiff']")
    expect(page.locator("#left .no-map")).to_have_text("No map: no disk")


def test_the_page_reconnects(page):
    drag_box(page, *BOX)
    page.context.set_offline(True)
    page.mouse.up()
    page.keyboard.press("5")
    expect(page.locator("#outage")).to_contain_text("Trying again")
    expect(page.locator("#status")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#hits .tile").first).to_be_visible()
    expect(page.locator("#outage")).to_be_hidden()
    expect(page.locator("#status")).to_be_hidden()
    settle(page)


def test_a_long_outage_hides_what_cannot_be_confirmed_and_loses_no_note(page, ask):
    search_box(page, *BOX)
    page.locator("#hits .keep").first.click()
    answer_prompt(page, "Board")
    expect(page.locator("#message")).to_contain_text("Kept in “Board”")
    page.click("#panel-review")
    page.locator("#kept textarea").wait_for()
    page.context.set_offline(True)
    page.fill("#kept textarea", "typed with no network")
    expect(page.locator("#kept .author")).to_have_text("Not saved yet")
    page.evaluate("() => { const now = Date.now; Date.now = () => now() + 60000; }")
    expect(page.locator("body")).not_to_contain_text(re.compile(r"\.tiff|patient-"))
    page.context.set_offline(False)
    expect(page.locator("#kept .author")).to_contain_text("Saved")
    settle(page)
    [item] = ask("/api/review", review=page.evaluate("history.state.review")).json["items"]
    assert item["note"] == "typed with no network"


def test_a_reload_keeps_a_snapshot_and_its_map(page, folder, tmp_path):
    imagecodecs.imwrite(tmp_path / "shot.png", tifffile.imread(folder / "slides" / "d.tiff")[:512, :512])
    page.set_input_files("#file", tmp_path / "shot.png")
    page.locator("#hits .open").first.click()
    page.check("#similar")
    expect(page.locator("#right .similarity")).to_be_visible()
    page.reload()
    expect(page.locator("#right .similarity")).to_be_visible()
    expect(page.locator(".pane .title")).to_have_text(["shot.png", "d.tiff"])
    page.select_option("#per-slide", "1")
    expect(page.locator("#hits .name")).to_have_count(7)


def test_menu_values_are_literal_and_merged_and_words_are_whole(page, archive):
    amend(
        archive,
        **{"size (>=0)": ["<1%", "1..2 mm", "5", "<1%"]},
        organ=["Breast", "breast", "breast", "lung"],
        sex=["male", "female", "female", "Male"],
        surgeon=["Müller", "Miller", None, None],
    )
    listed = page.locator("#slides .row div div:first-child")
    expect(page.locator("optgroup[label=organ] option")).to_have_text(
        [re.compile(r"[Bb]reast \(3\)"), "lung (1)"]
    )
    for label, slides in ("<1% (2)", ["a.tiff", "d.tiff"]), ("1..2 mm (1)", ["b.tiff"]):
        page.select_option("#choices", label=label)
        expect(listed).to_have_text(slides)
        page.click("#filters button")
    for words, slides in (
        ("male", ["a.tiff", "d.tiff"]),
        ("Muller", ["a.tiff"]),
        ("*ller *ale", ["a.tiff", "b.tiff"]),
    ):
        page.fill("#find", words)
        expect(listed).to_have_text(slides)


def test_a_polygon_is_corrected_closed_and_outlined_by_its_tiles(page):
    ring = [(20, 20), (900, 20), (20, 790)]
    page.click("#polygon")
    for corner in [*ring[:2], (900, 700), (600, 750)]:
        page.mouse.click(*on_screen(page, *corner))
    page.keyboard.press("Backspace")
    page.keyboard.press("Control+z")
    expect(page.locator("#left .corner")).to_have_count(2)
    page.mouse.click(*on_screen(page, *ring[2]))
    with page.expect_request("**/api/search") as sent:
        page.keyboard.press("Enter")
    assert sent.value.post_data_json["polygon"] == [pytest.approx(corner, abs=4) for corner in ring]
    searched = [
        [is_inside(page.locator("#left .searched"), on_screen(page, x, y)) for x in (128, 384, 640, 896)]
        for y in (128, 384, 640)
    ]
    assert np.array_equal(searched, [[1, 1, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0]])


def test_thin_regions_many_diagnoses_and_close_hits_stay_readable(page, archive):
    amend(archive, diagnosis=[f"Invasive carcinoma of no special type, with feature {n}" for n in range(5)])
    expect(page.locator("#slides")).to_contain_text("feature 4")
    held = []
    page.route("**/api/search", lambda route: held.append(route), times=1)
    drag_box(page, 10, 266, 1000, 240)
    with page.expect_request("**/api/search"):
        page.mouse.up()
    expect(page.locator("[aria-busy=true] #status")).to_have_text("Searching…")
    held[0].continue_()
    page.locator("#hits .tile").first.wait_for()
    pictures_loaded(page)
    assert all(
        min(right - left, bottom - top) > 100 for left, top, right, bottom in edges(page.locator(".tile img"))
    )
    rows = page.locator("#tally .label")
    expect(rows).to_have_count(6)
    expect(rows.last).to_be_in_viewport(ratio=1)

    page.select_option("#per-slide", "10")
    page.check("#own")
    search_box(page, 260, 260, 250, 250)
    expect(page.locator("#left .tag").first).to_contain_text("Query, 1")
    for key in "12":
        page.keyboard.press(key)
        settle(page)
        tags = edges(page.locator("#left .tag"))
        assert len(tags) > 1
        assert all(
            a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1] for a, b in combinations(tags, 2)
        )


def test_the_sheet_of_masks_marks_a_hole_and_leaves_no_old_page(browser, archive, tmp_path, monkeypatch):
    rgb = draw_tissue("lymphoid", 1280, 1280, 31)
    rgb[384:896, 384:896] = 244
    add_slide(archive, tmp_path / "zz-holed.tiff", rgb)
    monkeypatch.setattr(masks, "PAGE_SLIDES", 4)
    (tmp_path / "masks-7.html").write_text("another sheet")
    last = views.write_masks(archive.refresh(), tmp_path / "masks.html")[-1]
    with visiting(browser, f"file://{last}") as page:
        expect(page.locator("body")).to_contain_text("Red surrounds such a hole")
        drawn = imagecodecs.png_decode(page.locator("article .frame").screenshot())[..., :3].astype(int)
    side = len(drawn)
    middle = drawn[side // 4 : -side // 4, side // 4 : -side // 4]
    red, green = ((np.abs(middle - colour).max(2) < 60).sum() for colour in (masks.HOLE_RGB, masks.EDGE_RGB))
    assert red > side / 2
    assert green == 0

    archive.remove("zz-holed.tiff")
    views.write_masks(archive, tmp_path / "masks.html")
    assert sorted(file.name for file in tmp_path.glob("*.html")) == [
        "masks-2.html",
        "masks-7.html",
        "masks.html",
    ]
