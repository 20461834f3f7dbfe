import os
import pickle

import fsspec
import pytest

from tests.slides.writers import tissue, write_dicom, write_tiff
from wsidask.errors import InputError, NotFoundError
from wsidask.slides import dicom, digest, discover, open_slide, stat

SLIDES = ["a/x.svs", "b/x.svs", "case [1]/é (2) #3.SVS", "labelled.png", "x.1.svs", "x.mrxs", "x.tiff"]
OTHERS = [
    *("._x.svs", "__MACOSX/x.svs", "@eaDir/x.svs", ".snapshot/x.svs", "notes.txt", "a/Thumbs.db"),
    *("x_label.jpg", "x.macro.png", "a/thumbnail.jpg", "x-Label.tif", "x/Data0000.dat", "x/preview_1.jpg"),
    *("store.zarr/zarr.json", "store.zarr/deep/x.png"),
]


def fill(folder):
    for name in SLIDES + OTHERS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


@pytest.fixture(params=["local", "s3", "memory"])
def place(request, tmp_path):
    """The same tree on each kind of storage: its URL, the options, and a function that adds a file."""
    url, options = str(tmp_path), {}
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        url, options = s3.url, s3.options
    elif request.param == "memory":
        url = f"memory://{tmp_path.name}"

    def write(name, text):
        with fsspec.core.url_to_fs(url, **options)[0].open(f"{url}/{name}", "w") as file:
            file.write(text)

    fill(tmp_path)
    for name in SLIDES + OTHERS:
        write(name, name)
    return url, options, write


def test_folders_globs_and_files(place):
    url, options, _ = place

    def names(*sources):
        return [file.url.removeprefix(f"{url}/") for file in discover([url + s for s in sources], options)]

    assert names("") == names("/", "/a", "/x.tiff") == SLIDES
    assert names("/*/x.svs") == names("/[ab]") == ["a/x.svs", "b/x.svs"]
    assert names("/**/*.svs") == ["a/x.svs", "b/x.svs", "x.1.svs"]
    assert names("/case [1]") == names("/case [1]/*") == names(f"/{SLIDES[2]}") == [SLIDES[2]]
    for missing in "/nothing", "/*.ndpi", "/nothing/*":
        with pytest.raises(NotFoundError):
            names(missing)
    for useless in "/a/Thumbs.db", "/x/*.dat", "/notes.txt":
        with pytest.raises(InputError):
            names(useless)


def test_stamps_agree_and_follow_every_file(place):
    url, options, write = place
    listed = discover([url], options)
    assert listed == [stat(file.url, options) for file in listed] == pickle.loads(pickle.dumps(listed))
    write("x.tiff", "changed")
    write("x/Data0000.dat", "changed")
    changed = [
        new.url for old, new in zip(listed, discover([url], options), strict=True) if old.stamp != new.stamp
    ]
    assert changed == [f"{url}/x.mrxs", f"{url}/x.tiff"]


@pytest.mark.parametrize(
    "text",
    [
        "../x.tiff\n{url}/a/x.svs\n../gone.svs\n",
        "slide_id,organ,URL\nx.svs,skin,../x.tiff\ny.svs,,{url}/a/x.svs\n,,\nz.svs,skin,../gone.svs\n",
    ],
)
def test_a_missing_row_of_a_table_fails_alone(place, text):
    url, options, write = place
    write("a/slides.csv", text.format(url=url))
    files = discover([f"{url}/a/slides.csv"], options)
    assert [file.url for file in files] == [f"{url}/a/x.svs", f"{url}/gone.svs", f"{url}/x.tiff"]
    assert [bool(file.stamp) for file in files] == [True, False, True]
    for action in open_slide, digest:
        with pytest.raises(NotFoundError):
            action(files[1], options)


def test_a_row_may_be_a_folder(place):
    url, options, write = place
    write("slides.csv", f"url\n{url}/x.tiff\n{url}/a\n")
    assert discover([f"{url}/slides.csv"], options) == discover([f"{url}/x.tiff", f"{url}/a"], options)


def test_the_pictures_of_a_vms_slide_are_its_members(tmp_path):
    for name in "x.vms", "x.jpg", "x(1,0).jpg", "x_map.jpg", "y.jpg":
        (tmp_path / name).write_text(name)
    assert [(file.suffix, len(file.members)) for file in discover([tmp_path])] == [(".vms", 4), (".jpg", 0)]


def test_links_are_followed_but_not_in_circles(tmp_path):
    farm = tmp_path / "farm"
    farm.mkdir()
    (farm / "a").symlink_to(fill(tmp_path / "real") / "a")
    (farm / "again").symlink_to(farm)
    (farm / "broken.svs").symlink_to(tmp_path / "nowhere")
    os.mkfifo(farm / "pipe.svs")
    assert [(file.url, file.size) for file in discover([farm])] == [
        (f"{farm}/a/x.svs", 7),
        (f"{farm}/broken.svs", 0),
    ]


def test_dicom_series_are_grouped_and_their_headers_read_once(tmp_path, monkeypatch):
    first = write_dicom(tmp_path, tissue(256, 256), series="1.2.3")
    second = write_dicom(tmp_path, tissue(256, 256), series="1.2.4")
    (tmp_path / "bad.dcm").write_text("not DICOM")
    files = discover([tmp_path])
    assert [(file.url, len(file.members)) for file in files] == [
        (str(first), 3),
        (str(second), 3),
        (f"{tmp_path}/bad.dcm", 1),
    ]
    monkeypatch.delattr(dicom, "series_uid")
    assert discover([tmp_path]) == discover([f"{tmp_path}/*.dcm"]) == files
    assert discover([tmp_path / "1.2.3-1.dcm"]) == [stat(tmp_path / "1.2.3-2.dcm")] == files[:1]


@pytest.mark.parametrize("side", [64, 1024])
def test_a_digest_follows_content_and_not_place(tmp_path, s3, side):
    path = write_tiff(tmp_path / "x.tiff", tissue(side, side), tile=None)
    other = write_tiff(tmp_path / "y.tiff", tissue(side, side, seed=1), tile=None)
    s3.fs.put_file(str(path), f"{s3.url}/moved.tiff")
    assert (
        digest(stat(path))
        == digest(stat(f"{s3.url}/moved.tiff", s3.options), s3.options)
        != digest(stat(other))
    )


def test_labels_are_left_out_when_a_shell_or_a_table_names_them(tmp_path):
    fill(tmp_path)
    slide, label = tmp_path / "x.tiff", tmp_path / "x_label.jpg"
    (tmp_path / "list.csv").write_text("filename,picture\nx.tiff,./x_label.jpg\n")
    for sources in [slide, label], [tmp_path / "list.csv"], [tmp_path / "x**.tiff"], [tmp_path / "***.tiff"]:
        assert [file.url for file in discover(sources)] == [str(slide)]
    assert [file.url for file in discover([label])] == [str(label)]
