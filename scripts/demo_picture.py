"""The manual's pictures of the demo's archive: the viewer, a report, and a concept's map.

wsidask demo FOLDER && python scripts/demo_picture.py FOLDER docs
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import wsidask
from wsidask.views.viewer import serving

sys.path.append(str(Path(__file__).parents[1]))
from tests.views.browsing import chromium, pictures_loaded, search_box, settle, visiting

if __name__ == "__main__":
    folder, docs = map(Path, sys.argv[1:])
    archive, concept = wsidask.open(folder / "archive.zarr"), wsidask.read_concept(folder / "concept.json")
    figure = wsidask.similarity_map("synthetic-12.tiff", concept, archive=archive).figure()
    figure.savefig(docs / "concept-map.jpg", dpi=80)
    with (
        TemporaryDirectory() as state,
        serving(archive, port=0, state=state) as viewer,
        chromium() as browser,
        visiting(browser, f"{viewer.link}#synthetic-01.tiff") as page,
    ):
        page.select_option("#k", "10")
        search_box(page, 1280, 768, 512, 512)
        page.locator("#hits .open").first.click()
        settle(page, "left")
        settle(page, "right")
        pictures_loaded(page)
        page.screenshot(path=docs / "demo.jpg", quality=72)
        report = browser.new_page(viewport={"width": 1100, "height": 760})
        report.goto((folder / "report.html").resolve().as_uri())
        report.get_by_text("Hit 1", exact=True).evaluate("(first) => first.scrollIntoView()")
        report.screenshot(path=docs / "report.jpg", quality=72)
