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


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


def settle(page):
    """Wait for the slide's tiles, and for any zoom to end."""
    page.locator(".leaflet-tile-loaded").first.wait_for()
    page.locator(".leaflet-zoom-anim, .leaflet-tile:not(.leaflet-tile-loaded)").first.wait_for(
        state="detached"
    )


def on_screen(page, x, y):
    """Where a level-0 pixel of the open slide is, going by a tile that is on the screen."""
    return page.evaluate(
        """([x, y]) => {
            const tile = [...document.querySelectorAll(".leaflet-tile-container")]
                .sort((a, b) => b.style.zIndex - a.style.zIndex)[0].querySelector(".leaflet-tile");
            const [left, top, side] = new URL(tile.src).searchParams.get("box").split(",");
            const place = tile.getBoundingClientRect();
            return [place.x + (x - left) * place.width / side, place.y + (y - top) * place.height / side];
        }""",
        [x, y],
    )


def drag_box(page, x, y, width, height):
    """Draw a rectangle, all but letting go of the button."""
    page.click("#rectangle")
    page.mouse.move(*on_screen(page, x, y))
    page.mouse.down()
    page.mouse.move(*on_screen(page, x + width, y + height), steps=3)
