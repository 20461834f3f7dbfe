import shutil

import cv2
import numpy as np
import pytest

import wsidask
from tests.support import run_cli
from wsidask.demo import draw_tissue, write_slide
from wsidask.errors import InputError, NoTissueError
from wsidask.queries.viewport import viewport

X, Y = 700, 330


def jpeg(rgb, quality=80):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def zoomed(rgb, factor):
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=method)


def in_a_viewer(rgb, grey):
    """Under a blue title and a toolbar, beside a panel with text and an overview, above a status bar."""
    window = cv2.copyMakeBorder(rgb, 90, 30, 260, 12, cv2.BORDER_CONSTANT, value=(grey,) * 3)
    window[:28] = 40, 90, 200
    for x in range(8, window.shape[1] - 40, 44):
        cv2.circle(window, (x + 16, 58), 13, (x % 255, 140, 60), -1)
    for y in range(220, len(window) - 8, 18):
        cv2.putText(window, "Annotation 12: tumour", (6, y), 0, 0.55, (255 - grey,) * 3, 1, cv2.LINE_AA)
    window[100:190, 20:140] = cv2.resize(rgb, (120, 90))
    return window


def found_at(hit, slide_id, x, y):
    return hit.slide_id == slide_id and max(abs(hit.x - x), abs(hit.y - y)) <= 256


@pytest.fixture
def crop(fields):
    return fields["s0.tiff"][Y : Y + 512, X : X + 512].copy()


@pytest.mark.parametrize("grey", [50, 236, 255])
@pytest.mark.parametrize("quality", [100, 80])
def test_bars_and_borders_are_taken_off(crop, grey, quality):
    assert viewport(jpeg(in_a_viewer(crop, grey), quality)) == pytest.approx((260, 90, 512, 512), abs=4)


def test_a_picture_without_bars_is_left_whole(crop):
    assert viewport(crop) == (0, 0, 512, 512)


def test_a_screenshot_of_a_viewer_finds_its_source(drawn, crop):
    hits = drawn.search(jpeg(in_a_viewer(zoomed(crop, 1.5), 236)))
    assert found_at(hits[0], "s0.tiff", X, Y)
    assert hits.mpp == pytest.approx(1 / 1.5, rel=0.02)
    assert hits.magnification_found
    assert not hits.foreign


def test_tissue_at_the_lower_right_counts(drawn, crop):
    picture = np.full((500, 500, 3), 243, np.uint8)
    picture[244:, 244:] = crop[:256, :256]
    assert found_at(drawn.search(picture, mpp=1.0)[0], "s0.tiff", X, Y)


def test_every_part_of_a_picture_is_encoded(drawn):
    picture = draw_tissue("glands", 500, 500, 90)
    other = picture.copy()
    other[260:, 260:] = draw_tissue("lymphoid", 240, 240, 91)
    first, second = (drawn.query(rgb, mpp=1.0).matrix.codes for rgb in (picture, other))
    assert (first != second).tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize("degrees", [0, 37, 90, 200])
def test_a_turned_picture_finds_its_source(drawn, fields, degrees):
    turn = cv2.getRotationMatrix2D((X + 256, Y + 256), degrees, 1) - [[0, 0, X], [0, 0, Y]]
    hits = drawn.search(cv2.warpAffine(fields["s1.tiff"], turn, (512, 512)), mpp=1.0, per_patient=2, k=6)
    assert found_at(hits[0], "s1.tiff", X, Y)
    assert "taken from s1.tiff" in " ".join(hits.notes)
    assert [hit.slide_id for hit in hits].count("s1.tiff") == 2
    assert all(
        abs(h.x - hits[0].x) >= 512 or abs(h.y - hits[0].y) >= 512 for h in hits[1:] if h.patient == "b"
    )


def test_the_source_obeys_filters_and_the_named_patient(drawn, crop):
    for options in {"patient": "A"}, {"where": {"diagnosis": "stroma"}}:
        hits = drawn.search(crop, mpp=1.0, **options)
        assert "s0.tiff" not in str([hit.slide_id for hit in hits] + hits.notes)


def test_an_overview_is_searched_at_the_coarse_scale(drawn, fields):
    overview = zoomed(fields["s0.tiff"][:1024], 0.25)
    for mpp in 4.0, None:
        hits = drawn.search(overview, mpp=mpp)
        assert (hits.mpp, hits.tile_mpp, hits[0].slide_id, hits[0].width) == (4.0, 4.0, "s0.tiff", 2048)


def test_a_wrong_magnification_is_pointed_out_and_a_right_one_is_not(drawn, crop):
    hits = drawn.search(zoomed(crop, 2), mpp=1.0)
    assert hits.mpp == 1.0
    assert any("--mpp 0.5" in note for note in hits.notes)
    for picture in crop, draw_tissue("glands", 512, 512, 92):
        assert not any("Another scale" in note for note in drawn.search(picture, mpp=1.0).notes)


def test_the_magnification_of_another_patients_tissue_is_estimated(drawn):
    hits = drawn.search(zoomed(draw_tissue("lymphoid", 700, 700, 93), 0.6))
    assert hits.mpp == pytest.approx(1 / 0.6, rel=0.2)
    assert (hits.query.origin, hits[0].diagnosis) == (None, "lymphoid")
    assert "estimate" in hits.notes[0]


def test_an_estimate_is_a_magnification_at_which_a_slide_can_answer(tmp_path):
    for number in range(4):
        write_slide(tmp_path / f"s{number}.tiff", draw_tissue("lymphoid", 768, 768, number), 1.0)
    archive = wsidask.index(sorted(tmp_path.iterdir()), tmp_path / "store", tile_mpp=1.0, progress=False)
    assert len(archive.search(zoomed(draw_tissue("lymphoid", 1280, 1280, 94), 0.6))) == 4


def test_offsets_are_tried_when_the_slides_are_out_of_reach(tmp_path, fields):
    (tmp_path / "slides").mkdir()
    write_slide(tmp_path / "slides/s.tiff", fields["s0.tiff"], 1.0)
    archive = wsidask.index(tmp_path / "slides", tmp_path / "store", tile_mpp=1.0, progress=False)
    shutil.rmtree(tmp_path / "slides")
    hits = archive.search(fields["s0.tiff"][128:948, 448:1268], mpp=1.0)
    assert (hits[0].x, hits[0].y, hits.query.origin) == (512, 256, None)
    assert hits.query.box[:2] == pytest.approx((64, 128), abs=63)


def test_a_picture_that_no_scale_serves_says_how_to_add_one(drawn, crop):
    with pytest.raises(InputError, match="--add-scale 16"):
        drawn.search(crop, mpp=16)
    with pytest.raises(NoTissueError):
        drawn.search(np.full((600, 600, 3), 244, np.uint8))


def test_the_command_finds_the_magnification(drawn, crop, tmp_path):
    cv2.imwrite(tmp_path / "shot.png", zoomed(crop, 2)[..., ::-1])
    done = run_cli(
        "search", drawn.url, "--image", tmp_path / "shot.png", "--format", "csv", "--per", "patient=1"
    )
    assert done.stdout.startswith(
        "rank,slide_id,url,x,y,width,height,distance,strength,patient,diagnosis\n1,s0."
    )
    assert "The picture is 0.5 µm/px (about 20x)" in done.stderr
    assert "2 glands (weight" in done.stderr


def test_a_scheduler_gives_the_same_hits(drawn, crop, client):
    remote = wsidask.open(drawn.url, client=client)
    assert remote.search(zoomed(crop, 0.8)) == drawn.search(zoomed(crop, 0.8))


def test_a_crop_that_is_half_skin_is_not_glass(data, tmp_path):
    slide = data / "slides/CMU-1-Small-Region.svs"
    archive = wsidask.index(slide, tmp_path / "store", progress=False)
    hit = archive.search(wsidask.Region(slide, 330, 500, 1000, 1000).pixels(), mpp=0.5)[0]
    assert abs(hit.x + hit.width / 2 - 1080) < 513
    assert abs(hit.y + hit.height / 2 - 1000) < 513
    strip = archive.query(wsidask.Region(slide.name, 701, 2598, 801, 340))
    assert strip.box == pytest.approx((701, 2598, 801, 340), abs=4)
