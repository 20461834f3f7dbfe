"""Driving the viewer in Chromium."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 30_000


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@contextmanager
def visiting(browser, link, **options):
    """A page at this link. It must raise no error or alert, and ask nothing of any other server."""
    origin = "/".join(link.split("/")[:3])
    with browser.new_context(viewport={"width": 1400, "height": 800}, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on(
            "request", lambda sent: origin in sent.url or sent.url[:5] == "data:" or faults.append(sent.url)
        )
        page.goto(link)
        yield page
    assert not faults


def settle(page, side="left"):
    """Wait until a pane's tiles are all there, and have been for three frames."""
    page.evaluate(
        """async (pane) => {
            const busy = () => !document.querySelector(`${pane} .leaflet-tile-loaded`)
                || document.querySelector(`${pane} .leaflet-tile:not(.leaflet-tile-loaded)`)
                || document.querySelector(`${pane} .blank:not([hidden])`);
            for (let still = 0, end = Date.now() + 30000; still < 3; still = busy() ? 0 : still + 1) {
                if (Date.now() > end) throw new Error("the slide did not come to rest");
                await new Promise(requestAnimationFrame);
            }
        }""",
        f"#{side}",
    )


def on_screen(page, x, y, side="left"):
    """Where a level-0 pixel of a pane's slide is, going by a tile that is on the screen."""
    settle(page, side)
    return page.evaluate(
        """([x, y, side]) => {
            const tile = [...document.querySelectorAll(`#${side} .leaflet-tile-container`)]
                .sort((a, b) => b.style.zIndex - a.style.zIndex)[0].querySelector(".leaflet-tile");
            const [left, top, size] = new URL(tile.src).searchParams.get("box").split(",");
            const place = tile.getBoundingClientRect();
            return [place.x + (x - left) * place.width / size, place.y + (y - top) * place.height / size];
        }""",
        [x, y, side],
    )


def edges(locator):
    """The left, top, right and bottom of each element on the screen. A shape's line is not counted."""
    sides = "['left', 'top', 'right', 'bottom']"
    return locator.evaluate_all(
        f"(all) => all.map((one) => {sides}.map((s) => one.getBoundingClientRect()[s]))"
    )


def is_inside(shape, point):
    """Whether an outline surrounds a point of the screen."""
    within = "new DOMPoint(x, y).matrixTransform(path.getScreenCTM().inverse())"
    return shape.evaluate(f"(path, [x, y]) => path.isPointInFill({within})", point)


def drag_box(page, x, y, width, height):
    """Draw a rectangle, all but letting go of the button."""
    page.click("#rectangle")
    page.mouse.move(*on_screen(page, x, y))
    page.mouse.down()
    page.mouse.move(*on_screen(page, x + width, y + height), steps=3)


def search_box(page, *box):
    """Draw a rectangle, and wait for its hits."""
    drag_box(page, *box)
    page.mouse.up()
    page.locator("#hits .tile").first.wait_for()


def answer_prompt(page, text):
    page.fill("#prompt-value", text)
    page.click("#prompt-action")


def downloaded(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path().read_text("utf-8-sig")


def pictures_loaded(page, selector=".tile img"):
    page.evaluate(
        "(all) => Promise.all([...document.querySelectorAll(all)].map((img) => img.decode()))", selector
    )
