import csv
import json
import shutil
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest
import tifffile

import wsidask
from tests.views.browsing import CHROMIUM, chromium
from tests.views.samples import FORMULA, LABEL_RGB, MARKUP, MARKUP_SLIDE, SIGNED_URL
from wsidask.demo import draw_tissue, write_slide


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
def viewer(archive):
    pytest.importorskip("uvicorn")
    from wsidask.views.viewer import serving

    with serving(archive, port=0) as viewer:
        yield viewer


@pytest.fixture
def ask(viewer):
    """Send one request, with the token unless `headers` are given."""

    def ask(path, body=None, headers=None, **values):
        connection = HTTPConnection(viewer.url.removeprefix("http://"), timeout=60)
        connection.request(
            "GET" if body is None else "POST",
            path + (f"?{urlencode(values, doseq=True)}" if values else ""),
            json.dumps(body) if isinstance(body, dict) else body,
            {"Authorization": f"Bearer {viewer.token}"} if headers is None else headers,
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        parsed = json.loads(content) if response.headers["Content-Type"] == "application/json" else None
        return SimpleNamespace(status=response.status, headers=response.headers, content=content, json=parsed)

    return ask


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with chromium() as browser:
        yield browser
