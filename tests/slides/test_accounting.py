"""Each file that looks like a slide is listed, what is passed over is counted, and a listing is whole."""

import uuid

import pytest

from tests.proxy import Proxy
from tests.slides.dicom_writer import write_instance
from tests.slides.writers import reduced, tissue, write_dicom, write_svs, write_tiff
from wsidask import storage
from wsidask.errors import FatalStorageError, SlideError, SlideSetupError, StorageError
from wsidask.recipe import Recipe
from wsidask.slides import Tiling, discover, header_names, open_slide, passed_over_text, report_unused_mpp

IMAGE = tissue(256, 256)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name * 50)


def names_in(folder):
    return [file.url.removeprefix(f"{folder}/") for file in discover([folder])]


@pytest.fixture
def proxy(s3_endpoint, monkeypatch):
    monkeypatch.setattr(storage, "BACKOFF_S", 0.001)
    monkeypatch.setattr(storage, "ATTEMPTS", 3)
    with Proxy(s3_endpoint) as proxy:
        yield proxy


def test_formats_that_cannot_be_read_fail_by_name(tmp_path):
    vendors = {
        "a.kfb": "KFBIO",
        "b.SDPC": "Sqray",
        "c.vsi": "Olympus",
        "d.isyntax": "Philips",
        "e.ome.zarr": "OME",
    }
    touch(tmp_path, *list(vendors)[:-1], "_c_/stack1/frame_t.ets", "e.ome.zarr/zarr.json", "e.ome.zarr/0/c/0")
    write_tiff(tmp_path / "c.vsi", IMAGE)  # It is a TIFF, which holds only the overview.
    assert names_in(tmp_path) == list(vendors)
    for file, vendor in zip(discover([tmp_path]), vendors.values(), strict=True):
        with pytest.raises(SlideError, match=f"{vendor}.*not supported; convert"):
            open_slide(file)


def test_files_with_no_extension_are_known_by_their_content(tmp_path):
    write_instance(tmp_path / "scan/IM01", [IMAGE])
    write_instance(tmp_path / "scan/1.2.840.7", [reduced(IMAGE, 2)], 2)
    write_instance(tmp_path / "scan/DICOMDIR", [IMAGE], SOPClassUID="1.2.840.10008.1.3.10")
    write_instance(tmp_path / "scan/mask.dcm", [IMAGE], SOPClassUID="1.2.840.10008.5.1.4.1.1.66.4")
    write_svs(tmp_path / "5f3a", IMAGE)
    touch(tmp_path, "README")
    listing = discover([tmp_path])
    assert [(file.url, len(file.members)) for file in listing] == [
        (f"{tmp_path}/5f3a", 0),
        (f"{tmp_path}/scan/IM01", 2),
    ]
    assert listing.passed_over == {"without extension": 2, ".dcm": 1}
    assert discover([tmp_path / "scan/1.2.840.7", tmp_path / "5f3a"]) == listing
    assert [open_slide(file).format for file in listing] == ["aperio", "dicom"]


def test_what_other_tools_make_is_passed_over_and_counted(tmp_path):
    slides = ["fields/1.png", "s1.svs", "s10.png", "t.tif", "tumour/mask study.png"]
    made = [
        *(
            "masks/s1.jpg",
            "stitches/s1.jpg",
            "qc/s1.svs/s1.svs_blurry.png",
            "tiles/s1/0_0.png",
            "s1_mask.tif",
        ),
        *("contours/t.jpg", "masks/1.png", "stitches/gone.jpg", "s1.dzi"),
    ]
    touch(tmp_path, *slides, *made, "patches/gone.h5", "s1_files/9/0_0.jpeg", "s1_label.jpg", "._s1.svs")
    assert names_in(tmp_path) == slides
    assert passed_over_text(discover([tmp_path]).passed_over).startswith(
        "12 other files passed over (made from a slide by another tool: 9, "
    )
    assert len(discover([tmp_path / "masks"])) == 2


@pytest.mark.parametrize(
    "description",
    [
        "Motic Digital Slide V1.0\r\n256x256|AppMag = 20|MPP = 0.52",
        "KFBIO;Mpp=0,52;Focus=2",
        "Scanner = LE\nResolution = 0.52 um",
        '<ScanInfo Magnification="20" PixelResolution="0.52"/>',
        "<Description><PixelSizeMicrons>0.52</PixelSizeMicrons></Description>",
        '{"mpp_x": 0.52, "mpp_y": 0.52}',
    ],
)
def test_resolution_in_other_makers_descriptions(tmp_path, description):
    with open_slide(write_tiff(tmp_path / "x.svs", IMAGE, None, (1, 2), description=description)) as slide:
        assert (slide.mpp, len(slide.levels), slide.scenes) == (0.52, 2, 1)


@pytest.mark.parametrize(
    ("details", "width_px", "doubt"),
    [
        (b"|MPP = 0.0504", 256, "finer than slide scanners"),
        (b"|AppMag = 20|MPP = 5.04", 256, "a 20x lens"),
        (b"|MPP = 2.5", 40_000, "100 mm long"),
        (b"|AppMag = 100|MPP = 0.09", 256, None),
        (b"|AppMag = 20|MPP = 0.12", 256, None),
    ],
)
def test_implausible_resolutions(tmp_path, details, width_px, doubt):
    image = IMAGE[:16, :1].repeat(width_px, axis=1)
    with open_slide(write_svs(tmp_path / "x.svs", image, details, (1,), tile=(16, 4096))) as slide:
        assert (slide.mpp is None) == bool(doubt)
        if doubt:
            with pytest.raises(SlideSetupError, match=f"implausible: .*{doubt}.*--mpp"):
                Tiling(slide, Recipe(), slide.mpp, 128)


def test_an_unused_resolution_is_reported(caplog):
    report_unused_mpp(0.5, {"a.png": 0.5, "b.svs": None})
    report_unused_mpp(None, {"c.svs": 0.25})
    assert not caplog.text
    report_unused_mpp(0.5, {"a.png": 0.5, "c.svs": 0.25})
    assert "--mpp 0.5 was not used for 1 slide" in caplog.text
    assert "c.svs (0.25 µm/px)" in caplog.text


def test_openslide_gives_its_reason_and_must_be_safe(tmp_path, monkeypatch):
    openslide = pytest.importorskip("openslide")
    (tmp_path / "x.vms").write_text(
        "[Virtual Microscope Specimen]\nNoJpegColumns=1\nNoJpegRows=1\nNoLayers=1\n"
    )
    with pytest.raises(openslide.OpenSlideError) as own:
        openslide.OpenSlide(tmp_path / "x.vms")
    with pytest.raises(SlideError) as raised:
        open_slide(tmp_path / "x.vms")
    assert str(own.value) in str(raised.value)
    monkeypatch.setattr(openslide, "__library_version__", "4.0.0")
    with pytest.raises(SlideSetupError, match=r"4\.0\.1 or later"):
        open_slide(tmp_path / "x.vms")


@pytest.mark.parametrize("source", ["/*/*.svs", "/*/*/*.svs", "/**/*.svs", "", "/list.csv", "/b/1.2.3-1.dcm"])
@pytest.mark.parametrize(("fault", "error"), [("throttle", StorageError), ("expired", FatalStorageError)])
def test_a_listing_is_complete_or_an_error(s3, proxy, tmp_path, source, fault, error):
    touch(tmp_path, "a/x.svs", "a/deep/x.svs", "b/y.svs", "b/deep/y.svs")
    write_dicom(tmp_path / "b", IMAGE)
    (tmp_path / "list.csv").write_text("url\na/x.svs\n" + f"{s3.url}/b/*\n" * 2)
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/", recursive=True)
    complete = discover([s3.url + source], s3.options)

    def lists_b(path):
        return (
            "list-type" in path and "max-keys" not in path and ("prefix=b" in path or "delimiter=&" in path)
        )

    proxy.fault = lambda _, path: fault if lists_b(path) else None
    with pytest.raises(error):
        discover([s3.url + source], proxy.options)
    failures = iter(["throttle"])
    proxy.fault = lambda _, path: next(failures, None) if lists_b(path) else None
    assert discover([s3.url + source], proxy.options) == complete


def test_a_series_with_an_archived_file_fails_whole(s3, proxy, tmp_path):
    write_dicom(tmp_path, IMAGE)
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/series/", recursive=True)
    proxy.fault = lambda method, path: "archived" if method == "GET" and path.endswith("-0.dcm") else None
    (file,) = discover([s3.url], proxy.options)
    with pytest.raises(StorageError, match="Glacier"):
        open_slide(file, proxy.options)


def test_a_table_of_the_imaging_data_commons(s3, tmp_path):
    folders = [str(uuid.UUID(int=number)) for number in range(3)]
    for folder, name in zip(folders, ["TCGA-ZZ-0001-01Z-00-DX1", ""], strict=False):
        for downsample in 1, 2:
            path = tmp_path / folder / f"{uuid.UUID(int=10 + downsample)}.dcm"
            write_instance(path, [reduced(IMAGE, downsample)], downsample, ContainerIdentifier=name)
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/", recursive=True)
    rows = [f"gs://elsewhere/{folder}/*,{s3.url}/{folder}/*" for folder in folders]
    (tmp_path / "idc.csv").write_text("\n".join(["series_gcs_url,series_aws_url", *rows]))
    files = discover([tmp_path / "idc.csv"], s3.options)
    assert [(len(file.members), bool(file.stamp)) for file in files] == [(2, True), (2, True), (0, False)]
    assert list(header_names(files, s3.options).values()) == ["TCGA-ZZ-0001-01Z-00-DX1", folders[1]]
