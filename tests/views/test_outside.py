import os
import shutil
import time

import imagecodecs
import numpy as np
import pytest
import tifffile

import wsidask
from tests.views.client import QUERY, asker, places
from tests.views.samples import LABEL_RGB, alike
from wsidask import Region
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError


@pytest.fixture
def case(tmp_path):
    """A slide with a label, in a folder of new cases."""
    file = tmp_path / "new" / "monday" / "case.tiff"
    file.parent.mkdir(parents=True)
    write_slide(file, draw_tissue("glands", 800, 600, 40), mpp=1.0)
    tifffile.imwrite(
        file, np.full((200, 300, 3), LABEL_RGB, "u1"), append=True, description="label", metadata=None
    )
    return file


def assert_usable(ask, slide, case, archive):
    assert ask("/api/slide", slide=slide).json["width_px"] == 800
    for px in 30, 300, 2048:
        picture = imagecodecs.jpeg8_decode(ask("/api/picture", slide=slide, px=px).content)
        assert np.abs(picture.astype(int) - LABEL_RGB).sum(axis=2).min() > 100
    assert alike(picture, tifffile.imread(case))
    answer = ask("/api/search", {"slide": slide, "box": [0, 0, 512, 512], "patient": "patient-0"}).json
    assert places(answer["hits"]) == places(archive.search(Region(case, 0, 0, 512, 512), patient="patient-0"))
    assert "a.tiff" not in answer["mpp"]
    assert ask("/api/archive").json["slides"] == 9


def test_a_folder_offers_its_own_slides_and_nothing_else(serve, archive, case, folder, tmp_path):
    (case.parent / "linked.tiff").symlink_to(folder / "slides" / "b.tiff")
    imagecodecs.imwrite(case.parent / "case_label.png", np.full((200, 300, 3), LABEL_RGB, "u1"))
    beside = shutil.copy(case, tmp_path / "new-but-private.tiff")
    with serve(outside=tmp_path / "new") as viewer:
        ask = asker(viewer)
        [row] = ask("/api/outside").json["slides"]
        assert row["name"] == "monday/case.tiff"
        assert_usable(ask, row["slide_id"], case, archive)
        for name in (
            case,
            beside,
            row["name"],
            f"outside:{row['name']}",
            "outside:../new-but-private.tiff",
            "outside:*",
        ):
            assert ask("/api/picture", slide=name).status == 404
            assert ask("/api/search", {"slide": str(name)}).status == 404
        assert ask("/api/upload/delete", {"slide": row["slide_id"]}).status == 400
        case.unlink()
        case.symlink_to(beside)
        assert ask("/api/picture", slide=row["slide_id"]).status == 404
    with pytest.raises(InputError, match="takes a folder"):
        serve(outside=tmp_path / "none").__enter__()


def test_a_bucket_prefix_is_offered(folder, case, s3, tmp_path):
    from wsidask.views.viewer import serving

    for key in "new/case.tiff", "new-but-private/case.tiff":
        s3.fs.put_file(str(case), f"{s3.url}/{key}")
    archive = wsidask.open(folder / "archive.zarr", storage_options=s3.options)
    with serving(archive, port=0, outside=[f"{s3.url}/new"], state=tmp_path / "state") as viewer:
        [row] = asker(viewer)("/api/outside").json["slides"]
        assert_usable(asker(viewer), row["slide_id"], case, archive)


def test_an_upload_is_kept_by_a_safe_name_until_it_is_deleted(ask, archive, case, tmp_path):
    row = ask("/api/upload", case.read_bytes(), name="../../Fall ä.png").json
    assert row["name"] == "_.._Fall ä.tiff"
    assert ask("/api/outside", q="fall a").json["slides"] == [row]
    assert_usable(ask, row["slide_id"], case, archive)
    for body, reason in (
        (b"[Virtual Microscope Specimen]\nImageFile=../a.jpg", "one file"),
        (b"II*\0 no", "cannot open"),
    ):
        answer = ask("/api/upload", body, name="case.svs")
        assert (answer.status, reason in answer.json["error"]) == (400, True)
    preview = imagecodecs.jpeg8_encode(np.full((200, 300, 3), LABEL_RGB, "u1"))
    assert "several files" in ask("/api/upload", preview, name="case.mrxs").json["error"]
    assert ask("/api/upload/delete", {"slide": row["slide_id"]}).status == 200
    assert ask("/api/picture", slide=row["slide_id"]).status == 404
    assert not list((tmp_path / "state" / "uploads").iterdir())


def test_old_uploads_go_unless_a_review_shows_them(serve, case, tmp_path):
    with serve() as viewer:
        ask = asker(viewer)
        used, _ = (
            ask("/api/upload", case.read_bytes(), name=name).json for name in ("used.tiff", "idle.tiff")
        )
        review = ask("/api/review/create", {"name": "Board"}).json["id"]
        ask(
            "/api/review/keep",
            {"review": review, "hit": {"slide": "b.tiff"}, "query": {"slide": used["slide_id"]}},
        )
    for file in tmp_path.glob("state/uploads/*/*"):
        os.utime(file, (time.time() - 8 * 86400,) * 2)
    with serve() as viewer:
        assert [row["name"] for row in asker(viewer)("/api/outside").json["slides"]] == ["used.tiff"]


def test_a_removed_patients_file_is_not_shown_from_outside_either(serve, archive, folder):
    file = folder / "slides" / "b.tiff"
    with serve(outside=folder / "slides") as viewer:
        ask = asker(viewer)
        ids = [ask("/api/outside", q="b.tiff").json["slides"][0]["slide_id"]]
        ids.append(ask("/api/upload", file.read_bytes(), name="copy.tiff").json["slide_id"])
        assert [ask("/api/search", QUERY | {"slide": slide}).status for slide in ids] == [200, 200]
        wsidask.open(archive.url).remove(patient="patient-1")
        assert [ask("/api/picture", slide=slide).status for slide in ids] == [404, 404]
        assert "removed" in ask("/api/upload", file.read_bytes(), name="again.tiff").json["error"]
