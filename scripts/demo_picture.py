"""The README's picture: the viewer, comparing a query with a hit in the demo's archive.

wsidask demo FOLDER && python scripts/demo_picture.py FOLDER docs/demo.jpg
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import wsidask
from wsidask.views.viewer import serving

sys.path.append(str(Path(__file__).parents[1]))
from tests.views.browsing import chromium, pictures_loaded, search_box, settle, visiting

if __name__ == "__main__":
    folder, picture = map(Path, sys.argv[1:])
    with (
        TemporaryDirectory() as state,
        serving(wsidask.open(folder / "archive.zarr"), port=0, state=state) as viewer,
        chromium() as browser,
        visiting(browser, f"{viewer.link}#synthetic-01.tiff") as page,
    ):
        page.select_option("#k", "10")
        search_box(page, 1280, 768, 512, 512)
        page.locator("#hits .open").first.click()
        settle(page, "left")
        settle(page, "right")
        pictures_loaded(page)
        page.screenshot(path=picture, quality=72)
