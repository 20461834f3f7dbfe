"""Layouts, vendors' metadata and bad files, written on the spot."""

import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from scripts import mosaic
from tests.slides.writers import (
    difference,
    glass,
    overwrite_tiles,
    read_tiles,
    reduced,
    tiles_of,
    tissue,
    whole,
    write_dicom,
    write_leica,
    write_svs,
    write_tiff,
)
from wsidask.errors import InputError, SlideError, SlideSetupError, StorageError
from wsidask.slides import image_slide, open_slide
from wsidask.slides.ranges import Source

IMAGE = tissue(531, 777)
PLANES = IMAGE.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (IMAGE, {"tile": (48, 80), "compression": "zlib", "predictor": True}),
        (IMAGE, {"tile": None}),
        (IMAGE, {"tile": None, "rowsperstrip": 7, "compression": "lzw"}),
        (IMAGE, {"tile": None, "rowsperstrip": 531, "compression": "zstd"}),
        (IMAGE, {"compression": "jpeg2000"}),
        (PLANES, {"planarconfig": "separate", "compression": "zlib"}),
        (PLANES, {"planarconfig": "separate", "tile": None}),
        (PLANES, {"planarconfig": "separate", "tile": None, "rowsperstrip": 1, "compression": "zlib"}),
        (IMAGE.astype(np.uint16) * 257, {}),
        (IMAGE.astype(np.uint16) * 257, {"tile": None}),
        (np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)]), {"extrasamples": ["unassalpha"]}),
    ],
)
def test_lossless_layouts(tmp_path, samples, options):
    path = write_tiff(tmp_path / "x.tiff", samples, **options)
    assert np.array_equal(whole(path), IMAGE)
    with open_slide(path) as slide:
        assert difference(slide.read_region(0, 0, 768, 512, 96, 64), reduced(IMAGE[:512, :768], 8)) < 1


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (IMAGE, {}),
        (IMAGE, {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}),
        (IMAGE, {"tile": None, "rowsperstrip": 32}),
        (PLANES, {"planarconfig": "separate"}),
    ],
)
def test_jpeg_layouts(tmp_path, samples, options):
    assert (
        difference(whole(write_tiff(tmp_path / "x.tiff", samples, compression="jpeg", **options)), IMAGE)
        < 2.5
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bit_samples_are_scaled_by_the_depth_in_use(tmp_path, bits):
    samples = IMAGE.astype(np.uint16) << (bits - 8)
    opaque = np.dstack([samples, np.full(IMAGE.shape[:2], 65535, np.uint16)])
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(opaque))
    for path in (
        tmp_path / "x.png",
        write_tiff(tmp_path / "raw.tiff", samples.astype(">u2"), tile=None),
        write_tiff(tmp_path / "alpha.tiff", opaque, compression="zlib", extrasamples=["unassalpha"]),
        write_tiff(tmp_path / "planes.tiff", samples.transpose(2, 0, 1), planarconfig="separate"),
    ):
        assert np.array_equal(whole(path), IMAGE), path.name


def test_the_depth_is_found_past_dark_and_damaged_tiles(tmp_path):
    image = np.pad(IMAGE[:256, :512] // 2, ((0, 768), (0, 1024), (0, 0)))
    path = write_tiff(tmp_path / "x.tiff", image.astype(np.uint16) << 4, compression="zlib")
    overwrite_tiles(path, 0, [0])
    with open_slide(path) as slide:
        assert np.array_equal(slide.read_region(256, 0, 512, 256, 512, 256), image[:256, 256:768])


def test_a_failed_read_of_the_depth_is_not_damage(tmp_path, monkeypatch):
    path, read = write_tiff(tmp_path / "x.tiff", IMAGE.astype(np.uint16) << 4), Source.read

    def read_headers_only(source, start, end):
        if end - start == 256 * 256 * 6:
            raise StorageError("timed out")
        return read(source, start, end)

    monkeypatch.setattr(Source, "read", read_headers_only)
    with pytest.raises(StorageError, match="timed out"):
        open_slide(path)


def test_aperio_ycbcr_jpeg_2000_without_subsampling(tmp_path):
    ycbcr = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    options = {"compression": 33003, "compressionargs": {"mct": False, "codecformat": "j2k"}}
    with open_slide(write_svs(tmp_path / "x.svs", ycbcr, downsamples=(1, 16), **options)) as slide:
        assert difference(slide.read_region(0, 0, 256, 256, 256, 256), IMAGE[:256, :256]) < 1
        assert difference(slide.read_region(0, 0, 512, 512, 128, 128), reduced(IMAGE[:512, :512], 4)) < 5


@pytest.mark.parametrize("name", ["x.png", "x.tiff"])
def test_transparency_is_white(tmp_path, name):
    rgba = np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)])
    rgba[:100] = 0
    Image.fromarray(rgba).save(tmp_path / name)
    pixels = whole(tmp_path / name)
    assert (pixels[:100] == 255).all()
    assert np.array_equal(pixels[100:], IMAGE[100:])


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("x.png", "P", {}),
        ("x.bmp", "RGB", {}),
        ("x.webp", "RGB", {}),
        ("x.jpg", "RGB", {"progressive": True, "dpi": (50800, 50800)}),
        ("x.jpg", "CMYK", {}),
        ("jpeg-by-another-name.png", "RGB", {"format": "jpeg"}),
    ],
)
def test_pictures_match_pillow(tmp_path, name, mode, options):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / name, **options)
    assert difference(whole(tmp_path / name), Image.open(tmp_path / name).convert("RGB")) <= 1
    with open_slide(tmp_path / name) as slide:
        assert slide.mpp is None


@pytest.mark.parametrize("name", ["x.png", "x.jpg", "x.tiff"])
def test_colour_profiles_are_ignored(tmp_path, name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tmp!").replace(b"bXYZ", b"rXYZ").replace(b"tmp!", b"bXYZ")
    Image.fromarray(IMAGE).save(tmp_path / name)
    Image.fromarray(IMAGE).save(tmp_path / f"swapped-{name}", icc_profile=profile)
    assert np.array_equal(whole(tmp_path / name), whole(tmp_path / f"swapped-{name}"))


@pytest.mark.parametrize(
    ("details", "mpp"),
    [
        (b"|AppMag = 20|MPP = 0.4990|Left = 2", 0.499),
        (b"|MPP = 0,2527", 0.2527),
        (b"|User = \x81\xfc\x8d|Note = a=b;c|MPP=0.5", 0.5),
        (b"|Filename = label macro|MPP = 0.5", 0.5),
        (b"|MPP = 0", None),
        (b"|AppMag = 20", None),
    ],
)
def test_aperio_resolution(tmp_path, details, mpp):
    with open_slide(write_svs(tmp_path / "x.svs", IMAGE, details)) as slide:
        assert (slide.format, slide.mpp, len(slide.levels)) == ("aperio", mpp, 2)


@pytest.mark.parametrize(
    ("size", "unit"), [(0.5, "µm"), (500, "nm"), (0.0005, "mm"), (5e-7, "m"), (5000, "Å")]
)
def test_ome_pyramid_after_a_larger_label(tmp_path, size, unit):
    sizes = {
        "PhysicalSizeX": size,
        "PhysicalSizeXUnit": unit,
        "PhysicalSizeY": size,
        "PhysicalSizeYUnit": unit,
    }
    with tifffile.TiffWriter(tmp_path / "x.ome.tif", ome=True) as tiff:
        tiff.write(glass(600, 800, 0), tile=(256, 256), metadata={"Name": "label image"})
        tiff.write(IMAGE, tile=(256, 256), subifds=1, metadata={"Name": "20x", **sizes})
        tiff.write(reduced(IMAGE, 2), tile=(256, 256), subfiletype=1)
    with open_slide(tmp_path / "x.ome.tif") as slide:
        assert (slide.format, slide.mpp, slide.width_px) == ("ome-tiff", pytest.approx(0.5), 777)
        assert [level.downsample for level in slide.levels] == [(1, 1), (2, 2)]


@pytest.mark.parametrize(("dpi", "mpp"), [(72, None), (300, None), (600, None), (50800, 0.5)])
def test_resolution_tags(tmp_path, dpi, mpp):
    with open_slide(write_tiff(tmp_path / "x.tiff", IMAGE, None, resolution=(dpi, dpi))) as slide:
        assert slide.mpp == mpp


def marked(height, width):
    image = glass(height, width)
    image[-112:-48, -112:-48] = 0
    return image


def assert_marker_stays(slide, x, y):
    """A square of 64 pixels centred on x and y is there at every level, to within a pixel of that level."""
    for level in slide.levels:
        downsample = level.downsample[0]
        side = int(160 / downsample)
        assert slide.views(160 / side)[0].level is level
        rows, columns = np.nonzero(slide.read_region(x - 80, y - 80, 160, 160, side, side)[..., 1] < 120)
        assert np.abs((np.array([rows.mean(), columns.mean()]) + 0.5) * 160 / side - 80).max() <= downsample


@pytest.mark.parametrize("downsamples", [(1, 2, 4, 16), (1, 2.5, 7.3), (1, 3, 9)])
def test_odd_level_geometry(tmp_path, downsamples):
    with open_slide(write_tiff(tmp_path / "x.tiff", marked(1503, 2047), downsamples=downsamples)) as slide:
        assert len(slide.levels) == len(downsamples)
        assert_marker_stays(slide, 2047 - 80, 1503 - 80)


def test_philips_levels_padded_to_whole_tiles(tmp_path):
    def spacing(mm):
        return f'<Attribute Name="DICOM_PIXEL_SPACING">&quot;{mm}&quot; &quot;{mm}&quot;</Attribute>'

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(0.00025 * 2**n)}</DataObject>'
        for n in range(5)
    )
    xml = (
        f'<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{levels}{spacing(0.000243)}</DataObject>'
    )
    with tifffile.TiffWriter(tmp_path / "x.tiff") as tiff:
        for n in range(5):
            level = reduced(marked(1280, 1792), 2**n)
            padded = np.pad(
                level, [(0, -side % 256) for side in level.shape[:2]] + [(0, 0)], constant_values=255
            )
            tiff.write(
                padded,
                tile=(256, 256),
                description=xml if n == 0 else f"level={n}",
                software="Philips DP v1.0",
                metadata=None,
            )
        tiff.write(glass(80, 112, 0), description="Label", metadata=None)
    with open_slide(tmp_path / "x.tiff") as slide:
        assert (slide.format, slide.mpp, len(slide.levels)) == ("philips", pytest.approx(0.243), 5)
        assert_marker_stays(slide, 1792 - 80, 1280 - 80)


def test_leica_scans_lie_where_openslide_puts_them(tmp_path):
    first, second = tissue(512, 512), marked(512, 512)
    write_leica(tmp_path / "x.scn", first, second)
    expected = glass(1536, 2048, 255)
    expected[200:712, 100:612], expected[1000:1512, 1400:1912] = first, second
    assert np.array_equal(whole(tmp_path / "x.scn"), expected)
    with open_slide(tmp_path / "x.scn") as slide:
        assert (slide.format, slide.mpp, slide.origin_px) == ("leica", 0.5, (100, 200))
        assert_marker_stays(slide, 1912 - 80, 1512 - 80)
    for scene, cell in enumerate([0, 11]):
        with open_slide(tmp_path / "x.scn", scene=scene) as slide:
            assert (slide.scenes, list(tiles_of(slide, mask="none")[1])) == (2, [cell])
    with pytest.importorskip("openslide").OpenSlide(tmp_path / "x.scn") as other:
        assert other.dimensions == (2048, 1536)
        assert [other.properties[f"openslide.bounds-{axis}"] for axis in "xy"] == ["100", "200"]
        assert np.array_equal(np.asarray(other.read_region((100, 200), 0, (512, 512)))[..., :3], first)


@pytest.mark.parametrize("options", [{}, {"tile": (64, 64), "description": "label 194x132"}])
def test_a_label_of_the_slides_own_shape_is_no_level(tmp_path, options):
    path = write_svs(tmp_path / "x.svs", IMAGE, downsamples=(1,))
    tifffile.imwrite(path, reduced(IMAGE, 4) * 0, append="force", subfiletype=1, metadata=None, **options)
    with open_slide(path) as slide:
        assert difference(slide.thumbnail(100).mean(), IMAGE.mean()) < 2


@pytest.mark.parametrize("hole_bytes", [0, 5 << 30])
def test_ndpi_matches_openslide_past_4_gb(tmp_path, hole_bytes):
    scene = mosaic.Scene(tissue(), 0.5, (1.024, 0.504), texture_mpp=1)
    path = mosaic.write_ndpi(tmp_path / "x.ndpi", scene, (1, 4), interval_px=512, hole_bytes=hole_bytes)
    with open_slide(path) as slide, pytest.importorskip("openslide").OpenSlide(path) as other:
        assert (slide.format, slide.mpp, len(slide.levels)) == ("ndpi", 0.5, 2)
        expected = np.asarray(other.read_region((400, 404), 0, (800, 600)))[..., :3]
        assert np.array_equal(slide.read_region(400, 404, 800, 600, 800, 600), expected)
        assert difference(slide.read_region(400, 404, 800, 600, 400, 300), reduced(expected, 2)) < 1


@pytest.mark.parametrize(
    "options",
    [{}, {"table": "extended"}, {"table": None}, {"codec": "jpeg2000"}, {"codec": "none"}, {"sparse": True}],
)
def test_dicom_series(tmp_path, options):
    path = write_dicom(tmp_path, IMAGE, **options)
    expected = IMAGE.copy()
    if options.get("sparse"):
        expected[:128, :128] = 255
    assert difference(whole(path), expected) < 3
    with open_slide(tmp_path / "1.2.3-2.dcm") as slide:
        assert (slide.format, slide.mpp, len(slide.levels)) == ("dicom", 1.0, 2)
    assert len(read_tiles(path)[1]) == 6
    with pytest.importorskip("openslide").OpenSlide(path) as other:
        assert (
            difference(whole(path)[128:], np.asarray(other.read_region((0, 128), 0, (777, 403)))[..., :3])
            < 0.5
        )


def test_dicom_without_its_extra(tmp_path, monkeypatch):
    path = write_dicom(tmp_path, IMAGE)
    for module in "pydicom", "wsidask.slides.dicom":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SlideSetupError, match=r"wsidask\[dicom\]"):
        open_slide(path)


def write_trestle(path):
    """Tiles of 128 pixels that share 32 with the next one."""
    places = [(y, x) for y in range(0, 384, 96) for x in range(0, 576, 96)]
    tiles = (IMAGE[y : y + 128, x : x + 128] for y, x in places)
    options = {"software": "MedScan 3.4", "description": "OverlapsXY=32 32", "metadata": None}
    tifffile.imwrite(
        path, tiles, shape=(512, 768, 3), dtype="u1", tile=(128, 128), compression="zlib", **options
    )
    return path


def test_overlapping_tiles_are_stitched_by_openslide(tmp_path):
    pytest.importorskip("openslide")
    path = write_trestle(tmp_path / "x.tif")
    assert np.array_equal(whole(path), IMAGE[:416, :608])
    assert difference(read_tiles(path, mpp=1)[1][1], reduced(IMAGE[:256, 256:512], 2)) < 1


def test_ventana_is_never_read_unstitched(tmp_path, monkeypatch):
    xmp = b'<Metadata><iScan Magnification="20" ScanRes="0.5"/></Metadata>'
    path = write_tiff(tmp_path / "x.tif", IMAGE, extratags=[(700, 1, len(xmp), xmp, False)])
    with pytest.raises(SlideError, match="Ventana BIF"):
        open_slide(path)
    monkeypatch.setitem(sys.modules, "openslide", None)
    with pytest.raises(SlideSetupError, match=r"Ventana BIF.*wsidask\[openslide\]"):
        open_slide(path)


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("x.tiff", IMAGE[..., 0]),
        ("x.png", IMAGE[..., 0]),
        ("x.jpg", IMAGE[..., 0]),
        ("x.tiff", IMAGE / np.float32(255)),
    ],
)
def test_what_is_not_brightfield_is_refused(tmp_path, name, samples):
    cv2.imwrite(str(tmp_path / name), samples)
    with pytest.raises(SlideError, match="not a brightfield RGB"):
        open_slide(tmp_path / name)


def test_an_enormous_picture_is_refused_from_its_header(tmp_path):
    png = bytearray(imagecodecs.png_encode(IMAGE))
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    (tmp_path / "x.png").write_bytes(png)
    with pytest.raises(SlideError, match="tiled TIFF"):
        open_slide(tmp_path / "x.png")


def small_files(folder):
    image = tissue(300, 300)
    for name in "x.png", "x.jpg":
        cv2.imwrite(str(folder / name), image)
    scene = mosaic.Scene(image, 1, (0.512, 0.3), texture_mpp=1)
    return [
        *(folder / "x.png", folder / "x.jpg", write_svs(folder / "x.svs", image)),
        *(write_dicom(folder, image), mosaic.write_ndpi(folder / "x.ndpi", scene, (1, 2), 256)),
        write_tiff(folder / "x.tiff", image, tile=None, compression="lzw", rowsperstrip=16),
    ]


def test_truncated_files_fail(tmp_path):
    for path in small_files(tmp_path):
        content = path.read_bytes()
        for share in 0.1, 0.5, 0.9:
            path.write_bytes(content[: int(share * len(content))])
            with pytest.raises(SlideError, match=r"truncated|cut short"):
                read_tiles(path, mpp=1)
        path.write_bytes(b"")
        with pytest.raises(SlideError, match="empty"):
            open_slide(path)


@pytest.mark.filterwarnings("ignore:::pydicom")  # pytest undoes the same filter of wsidask's.
def test_corrupt_headers_raise_only_slide_errors_and_log_nothing(tmp_path, capfd, caplog):
    random, failures = np.random.default_rng(0), 0
    for path in small_files(tmp_path):
        content = np.fromfile(path, np.uint8)
        for _ in range(60):
            changed = content.copy()
            changed[random.integers(-300, 600, 4)] = random.integers(0, 256, 4)
            changed.tofile(path)
            try:
                read_tiles(path, mpp=1, window=(0, 0, 2, 2))
            except SlideError:
                failures += 1
    assert failures > 50
    assert capfd.readouterr().err == caplog.text == ""


def test_regions_are_white_outside_and_alike_from_any_thread(tmp_path):
    with open_slide(write_tiff(tmp_path / "x.tiff", IMAGE, compression="zlib")) as slide:
        places = [(x, y) for x in range(-300, 900, 170) for y in range(-300, 700, 170)]
        padded = np.pad(IMAGE, ((300, 400), (300, 400), (0, 0)), constant_values=255)
        regions = ThreadPoolExecutor(4).map(
            lambda place: slide.read_region(*place, 200, 100, 200, 100), places
        )
        for (x, y), region in zip(places, regions, strict=True):
            assert np.array_equal(region, padded[y + 300 : y + 400, x + 300 : x + 500])
        assert slide.thumbnail(100).shape == (68, 100, 3)
        with pytest.raises(InputError):
            slide.read_region(0, 0, 100, 100, 10**5, 10**5)


@pytest.mark.parametrize("array", [IMAGE[..., 0], IMAGE / 255, IMAGE[:0]])
def test_an_array_must_be_rgb_bytes(array):
    with pytest.raises(InputError, match="uint8"):
        image_slide(array)
