"""The review of a case, in Firefox. Playwright cannot drive this build, so Mozilla's Marionette does."""

import shutil

import pytest

from tests.support import wait_until
from tests.views.nginx import free_port
from tests.views.samples import Page
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not FIREFOX, reason="Firefox is not on PATH")


@pytest.fixture
def firefox(tmp_path):
    driver = pytest.importorskip("marionette_driver.marionette")
    prefs = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    prefs |= {"browser.download.alwaysOpenPanel": False}
    log = str(tmp_path / "firefox.log")
    firefox = driver.Marionette(bin=FIREFOX, port=free_port(), headless=True, prefs=prefs, gecko_log=log)
    try:
        firefox.start_session()
        firefox.timeout.implicit = 30
        firefox.set_window_rect(width=1400, height=900)
        yield firefox
    finally:
        profile = firefox.instance.profile
        firefox.cleanup()
        profile.cleanup()


def test_a_new_case_is_drawn_on_compared_and_kept(firefox, viewer, archive, tmp_path):
    from marionette_driver.keys import Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    def each(selector, expression="one.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((one) => {expression})"
        return firefox.execute_script(script, [selector])

    def expect(selector, texts):
        wait_until(lambda: each(selector) == texts, 30)

    def press(key):
        firefox.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()

    def mouse():
        return firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    case = tmp_path / "case.tiff"
    write_slide(case, draw_tissue("glands", 1100, 800, 20), mpp=1.0)
    firefox.navigate(viewer.link)
    find("#left .leaflet-tile-loaded")
    find("#tab-outside").click()
    each("#slide-file", "one.hidden = false")  # Marionette types only into what can be seen.
    find("#slide-file").send_keys(str(case))
    expect("#left .title", ["case.tiff"])
    find("#left .leaflet-tile-loaded")
    stage = find("#left .map")

    find("#rectangle").click()
    mouse().pointer_move(-150, -100, origin=stage).pointer_down().pointer_move(
        150, 100, origin=stage
    ).pointer_up().perform()
    find("#hits .tile")
    box = firefox.execute_script("return history.state.query.box")
    assert (box[0] + box[2] / 2, box[1] + box[3] / 2) == pytest.approx((550, 400), abs=4)
    names = [hit.slide_id for hit in archive.search(Region(case, *box))]
    expect("#hits .name", names)

    press(Keys.ARROW_RIGHT)
    expect(".pane .title", ["case.tiff", names[0]])
    press("4")
    expect(".pane .power", ["20\N{MULTIPLICATION SIGN}"] * 2)
    find("#similar").click()
    find("#right .similarity")
    press("k")
    find("#prompt-value").send_keys("Board" + Keys.ENTER)
    expect("#panel-review", ["Review (1)"])
    find("#panel-review").click()
    find("#kept textarea").send_keys("Like ours" + Keys.TAB)
    wait_until(lambda: each("#kept .author")[0].startswith("Saved"), 30)

    firefox.refresh()
    expect("#kept .name", names[:1])
    wait_until(lambda: all(each("#kept img", "one.naturalWidth")), 30)
    find("#review-report").click()
    report = tmp_path / "Board.html"
    wait_until(lambda: report.exists() and "</html>" in report.read_text("utf-8"), 30)
    assert "Like ours" in Page(report.read_text("utf-8")).text

    find("#polygon").click()
    for x, y in (-90, -90), (90, -90), (0, 90):
        mouse().pointer_move(x, y, origin=find("#left .map")).click().perform()
    press(Keys.ENTER)
    wait_until(lambda: len(firefox.execute_script("return history.state.query.polygon ?? []")) == 3, 30)
    find("#left .searched")
    expect("#message-text", [""])
