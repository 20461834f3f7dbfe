import json
import re

import imagecodecs
import pytest
import tifffile

import wsidask
from tests.views.browsing import drag_box, on_screen, settle
from tests.views.samples import MARKUP, MARKUP_SLIDE

expect = pytest.importorskip("playwright.sync_api").expect
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
def page(browser, viewer):
    """The viewer on a.tiff. It must raise no error or alert, and ask nothing of any other server."""
    with browser.new_context(viewport={"width": 1400, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: viewer.url in request.url or faults.append(request.url))
        page.goto(f"{viewer.link}#a.tiff")
        settle(page)
        yield page
    assert not faults


def test_open_zoom_draw_search_and_click_a_hit(page, viewer, hits):
    assert viewer.token not in page.url
    fitted = page.locator("#power").text_content()
    page.click(".leaflet-control-zoom-in")
    expect(page.locator("#power")).to_have_text("12×")  # noqa: RUF001
    expect(page.locator(".leaflet-tile-loaded[src*='512%2C512&']").first).to_be_visible()
    page.click("#slides [aria-current=true]")
    expect(page.locator("#power")).to_have_text(fitted)
    expect(page.locator("#overview")).to_be_hidden()

    drag_box(page, 260, 10, 500, 500)
    with page.expect_request("**/api/search?") as sent:
        page.mouse.up()
    assert sent.value.post_data_json["box"] == pytest.approx([260, 10, 500, 500], abs=4)
    expect(page.locator("#hits .name")).to_have_text([hit.slide_id for hit in hits])
    expect(page.locator("#tally")).to_contain_text(MARKUP)

    hit = hits[0]
    page.locator("#hits .tile").first.click()
    expect(page.locator("#title")).to_have_text(hit.slide_id)
    settle(page)
    stage = page.locator("#map").bounding_box()
    middle = [stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2]
    assert on_screen(page, hit.x + hit.width / 2, hit.y + hit.height / 2) == pytest.approx(middle, abs=3)

    page.check("#similar")
    expect(page.locator(".similarity")).to_be_visible()
    x, y, width, height = page.locator(".similarity").bounding_box().values()
    corners = on_screen(page, 0, 0) + on_screen(page, 1024, 768)
    assert [x, y, x + width, y + height] == pytest.approx(corners, abs=3)

    with page.expect_download() as download:
        page.click("#qupath")
    assert json.loads(download.value.path().read_bytes())["features"][0] == hits.to_geojson()["features"][0]


def test_polygon_snapshot_and_filters(page, folder, tmp_path):
    ring = [(50, 50), (900, 80), (800, 700), (400, 750), (100, 600)]
    page.click("#polygon")
    for count, corner in enumerate(ring, 1):
        page.mouse.move(*on_screen(page, *corner))
        page.mouse.click(*on_screen(page, *corner))
        expect(page.locator(".leaflet-editing-icon")).to_have_count(count)
        # Leaflet.draw ignores clicks until its timer of 50 ms has run, and a page's timers run in order.
        page.evaluate("new Promise((done) => setTimeout(done, 60))")
    with page.expect_request("**/api/search?") as sent:
        page.locator(".leaflet-editing-icon").first.click()
    assert sent.value.post_data_json["polygon"] == [pytest.approx(corner, abs=4) for corner in ring]
    expect(page.locator("#query")).to_contain_text("a.tiff")

    imagecodecs.imwrite(tmp_path / "shot.png", tifffile.imread(folder / "slides" / "d.tiff")[:512, :512])
    page.set_input_files("#file", tmp_path / "shot.png")
    page.click("dialog button[value='1']")
    expect(page.locator("#query")).to_contain_text("Your snapshot")
    expect(page.locator("#hits .name").first).to_have_text("d.tiff")
    expect(page.locator("#query .scale")).to_have_text("200 µm")

    page.fill("#find", "age>=70")
    page.press("#find", "Enter")
    expect(page.locator("#slides > button")).to_have_text([MARKUP_SLIDE + MARKUP])
    page.check("#narrow")
    expect(page.locator("#hits .name").first).to_have_text(MARKUP_SLIDE)
    page.click("#filters button")
    expect(page.locator("#hits .name").first).to_have_text("d.tiff")
    page.fill("#find", "broken")
    expect(page.locator("#count")).to_have_text("1 of 9")  # A row that is replaced under a click loses it.
    page.click("#slides > button")
    expect(page.locator("#blank")).to_contain_text("could not be indexed")

    page.reload()
    expect(page.locator("#query img")).to_have_js_property("naturalWidth", 512)
    page.select_option("#k", "10")
    expect(page.locator("#status")).to_contain_text("choose it again")


def test_back_and_reload_keep_the_search_and_the_place(page, archive):
    hits = archive.search(slide="a.tiff", box=(300, 300, 40, 40), k=10)
    names, shown = [hit.slide_id for hit in hits], page.locator("#hits .name")
    page.select_option("#k", "10")
    drag_box(page, 300, 300, 40, 40)
    page.mouse.up()
    expect(shown).to_have_text(names)
    tile = on_screen(page, 256, 256) + on_screen(page, 512, 512)
    edges = "(path) => ['left', 'top', 'right', 'bottom'].map((edge) => path.getBoundingClientRect()[edge])"
    assert page.locator(".searched").evaluate(edges) == pytest.approx(tile, abs=3)

    page.locator("#hits .tile").nth(1).dblclick()
    expect(page.locator("#title")).to_have_text(names[1])
    power = page.locator("#power").text_content()
    page.click(".leaflet-control-zoom-out")
    expect(page.locator("#power")).not_to_have_text(power)
    place = on_screen(page, 0, 0)
    page.reload()
    expect(shown).to_have_text(names)
    expect(page.locator("#hits [aria-current=true] .rank")).to_have_text("2")
    expect(page.locator("#k")).to_have_value("10")
    assert on_screen(page, 0, 0) == pytest.approx(place, abs=3)

    page.go_back()
    expect(page.locator("#title")).to_have_text("a.tiff")
    expect(shown).to_have_text(names)
    page.go_back()
    expect(shown).to_have_count(0)
    expect(page.locator("#intro")).to_be_visible()
    page.evaluate("(name) => (location.hash = name)", MARKUP_SLIDE)
    expect(page.locator("#title")).to_have_text(MARKUP_SLIDE)


def test_hasty_hands_and_a_narrow_window(page):
    page.dblclick("#rectangle")
    expect(page.locator("#rectangle")).to_have_attribute("aria-pressed", "true")
    page.press("#find", "Escape")
    expect(page.locator("#rectangle")).to_have_attribute("aria-pressed", "false")

    page.click("#slides > [value='b.tiff']")
    expect(page.locator("#title")).to_have_text("b.tiff")
    fitted = on_screen(page, 0, 0) + on_screen(page, 1100, 800)
    page.click("#slides > [value='a.tiff']")
    expect(page.locator("#title")).to_have_text("a.tiff")
    settle(page)
    at_once = "(all) => all.forEach((one) => document.querySelector(one).click())"
    page.evaluate(at_once, [".leaflet-control-zoom-in", "#slides > [value='b.tiff']"])
    expect(page.locator("#title")).to_have_text("b.tiff")
    assert on_screen(page, 0, 0) + on_screen(page, 1100, 800) == pytest.approx(fitted, abs=3)

    page.set_viewport_size({"width": 700, "height": 700})
    page.click("#whole")
    expect(page.locator("#hits .tile").first).to_be_in_viewport()
    assert page.locator("#map").bounding_box()["width"] > 500


def test_a_removed_slide_leaves_the_open_page(page, archive):
    page.click("#whole")
    page.locator("#hits .tile").first.click()
    name = page.locator("#hits .name").first.text_content()
    expect(page.locator("#title")).to_have_text(name)
    wsidask.open(archive.url).remove(name)
    expect(page.locator("#blank")).to_contain_text("removed")
    expect(page.locator("body")).not_to_contain_text(re.compile(re.escape(name)))
    expect(page.locator("#hits .tile").first).to_be_visible()
    expect(page.locator(".leaflet-tile")).to_have_count(0)
