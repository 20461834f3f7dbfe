"""The README's picture: the viewer, after a search of the demo's archive.

wsidask demo FOLDER && python scripts/demo_picture.py FOLDER docs/demo.jpg
"""

import sys
from pathlib import Path

import wsidask
from wsidask.views.viewer import serving

sys.path.append(str(Path(__file__).parents[1]))
from tests.views.browsing import chromium, drag_box, settle

if __name__ == "__main__":
    folder, picture = map(Path, sys.argv[1:])
    with serving(wsidask.open(folder / "archive.zarr"), port=0) as viewer, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 800})
        page.goto(f"{viewer.link}#synthetic-01.tiff")
        settle(page)
        page.select_option("#k", "10")
        drag_box(page, 1280, 768, 512, 512)
        page.mouse.up()
        page.locator("#hits img").first.wait_for()
        page.evaluate("Promise.all([...document.querySelectorAll('.tile img')].map((img) => img.decode()))")
        page.screenshot(path=picture, quality=72)
