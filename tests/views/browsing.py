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
    """Wait until the slide's tiles are there and have stood still for three frames.

    Leaflet starts a zoom a frame late and ends it by a timer, so on a busy machine the tiles glide on.
    """
    page.evaluate(
        """async () => {
            const busy = () => document.getAnimations().some((a) => a.transitionProperty === "transform")
                || document.querySelector(".leaflet-zoom-anim, .leaflet-pan-anim")
                || document.querySelector(".leaflet-tile:not(.leaflet-tile-loaded)")
                || !document.querySelector(".leaflet-tile-loaded");
            for (let still = 0, end = Date.now() + 60000; still < 3; still = busy() ? 0 : still + 1) {
                if (Date.now() > end) throw new Error("the slide did not come to rest");
                await new Promise(requestAnimationFrame);
            }
        }"""
    )


def on_screen(page, x, y):
    """Where a level-0 pixel of the open slide is, going by a tile that is on the screen."""
    settle(page)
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
