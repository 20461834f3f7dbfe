import csv
import shutil
from functools import partial

import numpy as np
import pytest
import tifffile

import wsidask
from tests.views import browsing
from tests.views.client import asker
from tests.views.samples import FORMULA, LABEL_RGB, MARKUP, MARKUP_SLIDE, SIGNED_URL
from wsidask.demo import draw_tissue, write_slide
from wsidask.views.viewer import serving


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Seven slides of 1100 x 800 px, an empty one and a broken one, indexed as `archive.zarr`."""
    folder = tmp_path_factory.mktemp("views")
    slides = folder / "slides"
    slides.mkdir()
    rows = [("slide", "patient", "diagnosis", "age", "link")]
    names = ["a.tiff", "b.tiff", "c.tiff", "d.tiff", "e.tiff", "half.tiff", MARKUP_SLIDE]
    for number, name in enumerate(names):
        rgb = draw_tissue(("glands", "lymphoid")[number % 2], 1100, 800, number)
        if name == "half.tiff":
            rgb[:, 512:] = 244
        write_slide(slides / name, rgb, mpp=1.0)
        diagnosis = {"c.tiff": FORMULA, MARKUP_SLIDE: MARKUP}.get(name, ("adenoma", "lymphoma")[number % 2])
        rows.append((name, f"patient-{number}", diagnosis, 40 + 5 * number, SIGNED_URL))
    label = np.full((200, 300, 3), LABEL_RGB, np.uint8)
    tifffile.imwrite(slides / "a.tiff", label, append=True, description="label", metadata=None)
    write_slide(slides / "glass.tiff", np.full((600, 600, 3), 244, np.uint8), mpp=1.0)
    (slides / "broken.tiff").write_bytes(b"II*\0 and no more")
    with (folder / "cases.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    wsidask.index(slides, folder / "archive.zarr", metadata=folder / "cases.csv", workers=1)
    return folder


@pytest.fixture
def archive(folder, tmp_path):
    """A copy that a test may change."""
    return wsidask.open(shutil.copytree(folder / "archive.zarr", tmp_path / "archive.zarr"))


@pytest.fixture
def hits(archive):
    return archive.search(slide="a.tiff", box=(256, 0, 512, 512), k=12)


@pytest.fixture
def serve(archive, tmp_path):
    """Serve the archive for the length of a `with` block. All viewers of one test share their state."""
    pytest.importorskip("uvicorn")
    return partial(serving, archive, port=0, state=tmp_path / "state")


@pytest.fixture
def viewer(serve):
    with serve() as viewer:
        yield viewer


@pytest.fixture
def ask(viewer):
    return asker(viewer)


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright.sync_api").expect.set_options(timeout=browsing.PATIENCE_MS)
    if not browsing.CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, viewer):
    """The viewer on a.tiff."""
    with browsing.visiting(browser, f"{viewer.link}#a.tiff") as page:
        browsing.settle(page)
        yield page
