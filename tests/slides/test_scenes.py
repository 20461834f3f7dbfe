"""Which of a file's images are scenes, levels, focal planes and colours."""

import numpy as np
import pytest
import tifffile

from tests.slides.dicom_writer import write_concatenation, write_instance
from tests.slides.writers import blurred, difference, glass, reduced, tissue, whole
from wsidask.errors import SlideError
from wsidask.slides import open_slide

A, B = tissue(512, 768), tissue(512, 768, seed=1)
HALF_B = B[:256, :384]
STACKS = [[A, blurred(A, 1), blurred(A, 6)], [blurred(A, 6), A, blurred(A, 2)], [blurred(A, 1.5), A]]
MICRON = {"PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}


def assert_scenes(path, expected, levels=1):
    """Each scene shows its own pixels, at every level."""
    for number, image in enumerate(expected):
        with open_slide(path, scene=number) as slide:
            assert (slide.scenes, len(slide.levels)) == (len(expected), levels)
            for level in slide.levels:
                small = reduced(image, level.downsample[0])
                seen = slide.read_region(0, 0, *image.shape[1::-1], *small.shape[1::-1])
                assert difference(seen, small) < (2.5 if level is slide.levels[0] else 5)
    with pytest.raises(SlideError, match="has no scene"):
        open_slide(path, scene=len(expected))


def write_pages(path, pages, mpp=1.0, **options):
    """A page is an image, or an image and the options that it alone has."""
    options = {"tile": (128, 128), "compression": "zlib", "metadata": None} | options
    if mpp:
        options |= {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(path) as tiff:
        for image, own in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            tiff.write(image, **options | own)
    return path


@pytest.mark.parametrize("options", [{}, {"tile": None}, {"mpp": None}, {"compression": None}])
@pytest.mark.parametrize("second", [B, HALF_B, B[:384, :384]])
def test_pages_of_different_tissue_are_scenes(tmp_path, second, options):
    assert_scenes(write_pages(tmp_path / "x.tif", [A, second], **options), [A, second])


def test_a_second_scan_under_a_scanners_description(tmp_path):
    pages = [A, reduced(A, 4), B, reduced(B, 4)]
    assert_scenes(
        write_pages(tmp_path / "x.svs", pages, None, description="Aperio |MPP = 1"), [A, B], levels=2
    )


def test_sections_of_one_outline_are_still_two_scenes(tmp_path):
    first, second = (
        np.pad(image[:200, :300], ((156, 156), (234, 234), (0, 0)), constant_values=242) for image in (A, B)
    )
    assert_scenes(write_pages(tmp_path / "x.tif", [first, second]), [first, second])


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 3, 1)])
def test_each_scene_gets_its_own_levels(tmp_path, order, flag):
    pages = [A, (reduced(A, 4), {"subfiletype": flag}), B, (reduced(B, 4), {"subfiletype": flag})]
    assert_scenes(write_pages(tmp_path / "x.tif", [pages[n] for n in order]), [A, B], levels=2)


@pytest.mark.parametrize(
    "options",
    [
        {"description": "label"},
        {"subfiletype": 1},
        {"tile": None},
        {"resolution": (72, 72), "resolutionunit": "inch"},
        {"resolution": (500, 500)},
    ],
)
def test_a_label_or_a_macro_is_no_scene(tmp_path, options):
    assert_scenes(write_pages(tmp_path / "x.tif", [A, (B[:300, :300], options)]), [A])


def test_ome_scenes_among_labels_and_flattened_levels(tmp_path):
    images = {"x.czi #1": HALF_B, "x.czi #2": A, "x.czi #3": reduced(A, 2), "x.czi #4": reduced(HALF_B, 2)}
    with tifffile.TiffWriter(tmp_path / "x.ome.tif", ome=True) as tiff:
        for name, image in images.items():
            tiff.write(image, tile=(128, 128), metadata={"Name": name, **MICRON})
        tiff.write(B[::-1], tile=(128, 128), metadata={"Name": "x.czi - Label image", **MICRON})
        tiff.write(B[:200, :200], metadata={"Name": "x.czi #5"})
    assert_scenes(tmp_path / "x.ome.tif", [A, HALF_B], levels=2)


@pytest.mark.parametrize("stack", STACKS)
def test_a_tiff_stack_gives_its_sharpest_plane(tmp_path, stack):
    levels = [(reduced(plane, 2), {"subfiletype": 1}) for plane in stack]
    assert_scenes(write_pages(tmp_path / "x.tif", stack + levels), [A], levels=2)
    assert_scenes(
        write_pages(tmp_path / "x.svs", stack + levels, description="Aperio |MPP = 1"), [A], levels=2
    )
    assert_scenes(write_pages(tmp_path / "volume.tif", [np.array(stack)], volumetric=True), [A])
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as tiff:
        tiff.write(np.array(stack), photometric="rgb", subifds=1, metadata={"axes": "ZYXS", **MICRON})
        tiff.write(np.array([level for level, _ in levels]), photometric="rgb", subfiletype=1)
    assert_scenes(tmp_path / "x.ome.tif", [A], levels=2)


@pytest.mark.parametrize("stack", STACKS)
def test_a_dicom_stack_gives_its_sharpest_plane(tmp_path, stack):
    assert_scenes(write_instance(tmp_path / "full/x.dcm", stack), [A])
    assert_scenes(write_instance(tmp_path / "sparse/x.dcm", stack, order=slice(None, None, -1)), [A])
    assert_scenes(write_concatenation(tmp_path / "split", stack, [5, 30])[0], [A])
    for number, plane in enumerate(stack):
        write_instance(tmp_path / f"apart/{number}.dcm", [plane], PyramidUID=f"1.{number}")
    assert_scenes(tmp_path / "apart/0.dcm", [A])


def test_a_level_that_lacks_the_sharp_plane_is_not_used(tmp_path):
    write_instance(tmp_path / "1.dcm", [reduced(blurred(A, 6), 2)], 2.0)
    assert_scenes(write_instance(tmp_path / "0.dcm", STACKS[1]), [A])


@pytest.mark.parametrize("second", [B, HALF_B, B[:384]])
@pytest.mark.parametrize(
    ("has_uid", "has_origin"), [(True, True), (True, False), (False, True), (False, False)]
)
def test_dicom_regions(tmp_path, second, has_uid, has_origin):
    for number, image in enumerate([A, second]):
        marks = {"origin": (10 * number * has_origin, 5)} | ({"PyramidUID": f"1.{number}"} if has_uid else {})
        for downsample in 1, 2:
            write_instance(
                tmp_path / f"{number}-{downsample}.dcm", [reduced(image, downsample)], downsample, **marks
            )
    assert_scenes(tmp_path / "0-1.dcm", [A, second], levels=2)


@pytest.mark.parametrize(
    "options", [{}, {"table": None}, {"codec": "none"}, {"order": slice(None, None, -1)}]
)
def test_a_concatenation_is_one_level_and_must_be_whole(tmp_path, options):
    first, second, _ = write_concatenation(tmp_path, [A], [7, 8], **options)
    assert_scenes(first, [A])
    second.unlink()
    with pytest.raises(SlideError, match="missing"):
        open_slide(first)


@pytest.mark.parametrize("codec", ["rgb jpeg with jfif", "ycbcr jpeg called rgb", "jpeg-ls"])
def test_dicom_colours(tmp_path, codec):
    image = np.hstack([A[:256, :256], glass(256, 128), glass(256, 128, (20, 160, 60))])
    assert difference(whole(write_instance(tmp_path / "x.dcm", [image], codec=codec)), image) < 1.5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colours_saved_as_three_planes(tmp_path, dtype):
    planes = A.transpose(2, 0, 1).astype(dtype) << (4 if dtype is np.uint16 else 0)
    for name, stored, options in [
        (
            "named.ome.tif",
            planes[::-1],
            {"metadata": {"axes": "CYX", "Channel": {"Name": ["blue", "G", "Red"]}}},
        ),
        (
            "tinted.ome.tif",
            planes[::-1],
            {"metadata": {"axes": "CYX", "Channel": {"Color": [65535, 16711935, -16776961]}}},
        ),
        (
            "stack.ome.tif",
            [planes // 8 + planes.max() // 2, planes],
            {"metadata": {"axes": "ZCYX"}, "tile": (128, 128)},
        ),
        ("imagej.tif", planes, {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("pages.tif", planes, {"metadata": None, "compression": "zlib"}),
        ("planar.tif", planes, {"metadata": None, "planarconfig": "separate", "tile": (128, 128)}),
    ]:
        tifffile.imwrite(tmp_path / name, np.array(stored), photometric="minisblack", **options)
        assert np.array_equal(whole(tmp_path / name), A), name


@pytest.mark.parametrize(
    ("image", "channels"),
    [
        (255 - A, {"Name": ["Red", "Green", "Blue"]}),
        (A, {"Name": ["DAPI", "FITC", "Cy5"]}),
        (A, {"Fluor": ["a", "b", "c"]}),
        (A[..., [1, 1, 1]], {}),
    ],
)
def test_three_planes_that_are_not_a_stain_are_refused(tmp_path, image, channels):
    metadata = {"axes": "CYX", "Channel": channels}
    tifffile.imwrite(
        tmp_path / "x.ome.tif", image.transpose(2, 0, 1), photometric="minisblack", metadata=metadata
    )
    with pytest.raises(SlideError, match="not a brightfield RGB"):
        open_slide(tmp_path / "x.ome.tif")


@pytest.mark.parametrize("bits", range(9, 17))
@pytest.mark.parametrize("is_hot", [False, True])
def test_any_depth_with_or_without_hot_pixels(tmp_path, bits, is_hot):
    samples = (A * ((2**bits - 1) / 255)).round().astype(np.uint16)
    if is_hot:
        samples[::97, ::89] = samples[300:304, 300:304] = 65535
    assert difference(whole(write_instance(tmp_path / "x.dcm", [samples], codec="none")), A) < 0.5
    path = write_pages(tmp_path / "x.tif", [samples, (reduced(samples, 4), {"subfiletype": 1})])
    assert difference(whole(path), A) < 0.5
    with open_slide(path) as slide:
        assert difference(slide.thumbnail(192), reduced(A, 4)) < 1
