from pathlib import Path

import numpy as np
import pytest

import wsidask
from tests.support import random_slides, run_cli
from tests.views.samples import MARKUP_SLIDE, Page, assert_inert
from wsidask import views
from wsidask.catalogue.entry import Entry
from wsidask.views import masks


def test_the_sheet_shows_what_was_and_was_not_indexed(archive, tmp_path):
    assert run_cli("masks", archive.url, "--out", tmp_path / "masks.html").returncode == 0
    page = Page((tmp_path / "masks.html").read_text("utf-8"))
    assert "9 slides: 7 indexed, 1 empty, 1 failed" in page.text
    assert all(archive.entry(name).reason in page.text for name in ("broken.tiff", "glass.tiff"))
    assert page.text.index("glass.tiff") < page.text.index("a.tiff")
    assert MARKUP_SLIDE in page.text
    assert len(page.pictures("Tissue mask")) == 8
    assert_inert(page)


def test_only_what_was_left_out_is_veiled(archive, tmp_path):
    [file] = views.write_masks(archive, tmp_path / "masks.html", where={"slide_id": "half.tiff"})
    [marked] = Page(Path(file).read_text("utf-8")).pictures("Tissue mask")
    with archive.open_slide("half.tiff") as slide:
        change = np.abs(marked.astype(int) - slide.thumbnail(masks.MASK_PX))
    assert change[10:260, 10:170].mean() < 12 < 30 < change[:, 290:].mean()


@pytest.mark.parametrize("cell_px", [256, 513.03])
def test_cover_follows_the_grid(cell_px):
    entry = Entry(slide_id="", url="", state="indexed", width_px=2220, height_px=2967, cell_px=cell_px)
    tissue = np.random.default_rng(0).random((int(2967 / cell_px), int(2220 / cell_px))) < 0.5
    covered = masks.cover(tissue, entry, 60, 80)
    for y, x in np.ndindex(80, 60):
        cell = int((y + 0.5) * 2967 / 80 / cell_px), int((x + 0.5) * 2220 / 60 / cell_px)
        assert covered[y, x] == (cell[0] < tissue.shape[0] and cell[1] < tissue.shape[1] and tissue[cell])


def test_a_large_archive_is_sampled_and_paged(tmp_path, monkeypatch):
    monkeypatch.setattr(masks, "PAGE_SLIDES", 4)
    archive = wsidask.index_codes(random_slides(range(30)), tmp_path / "codes.zarr")
    files = views.write_masks(archive, tmp_path / "my masks.html", limit=10)
    pages = [Page(Path(file).read_text("utf-8")) for file in files]
    assert [len(page.pictures("Tissue mask")) for page in pages] == [4, 4, 2]
    assert [link["href"] for link in pages[1].find("a")] == ["my%20masks.html", "my%20masks-3.html"]
    assert all(text in pages[2].text for text in ("sample of 10 slides", "slide-027", "has no pixels"))
