"""Slides on S3 and HTTP, through a proxy that counts and fails."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts import mosaic
from scripts.bench_reading import deliver, needed_bytes
from tests.proxy import Proxy
from tests.slides.writers import read_tiles, tissue, whole, write_dicom, write_tiff
from wsidask import storage
from wsidask.errors import FatalStorageError, InputError, NotFoundError, SlideSetupError, StorageError
from wsidask.slides import discover, http, open_slide, ranges, stat


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    scene = mosaic.Scene(tissue(), 1.0, (6, 4.5), texture_mpp=1)
    return mosaic.write_svs(tmp_path_factory.mktemp("remote") / "x.svs", scene)


@pytest.fixture
def remote(path, s3, s3_endpoint, monkeypatch):
    monkeypatch.setattr(storage, "BACKOFF_S", 0.001)
    s3.fs.put_file(str(path), f"{s3.url}/x.svs")
    with Proxy(s3_endpoint) as proxy:
        yield SimpleNamespace(proxy=proxy, options=proxy.options, file=stat(f"{s3.url}/x.svs", s3.options))


def assert_same_tiles(first, second):
    assert list(first[1]) == list(second[1]) == np.flatnonzero(first[0]).tolist()
    assert np.array_equal(list(first[1].values()), list(second[1].values()))


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**5)), min_size=1, max_size=80))
def test_merging_wastes_no_more_than_its_share(steps):
    gaps, lengths = np.array(steps).T
    ends = np.cumsum(gaps + lengths)
    requests = ranges.merge_ranges(ends - lengths, ends)
    assert set(np.diff(requests, prepend=-1)) <= {0, 1}
    assert gaps[np.diff(requests, prepend=-1) == 0].sum() <= ranges.GAP_SHARE * lengths.sum()


def test_bytes_and_requests(remote, path):
    assert deliver(remote.file, 128, options=remote.options) > 150
    assert remote.proxy.requests <= 50
    assert remote.proxy.bytes <= 1.3 * needed_bytes(path, 128)


def test_headers_and_a_window_cost_little(remote):
    open_slide(remote.file, remote.options).close()
    assert remote.proxy.requests <= 4
    assert len(read_tiles(remote.file, remote.options, window=(8, 6, 2, 2))[1]) == 4
    assert remote.proxy.bytes < 0.1 * remote.file.size


def test_the_level_of_the_mask_is_fetched_once(remote, path):
    with open_slide(remote.file, remote.options) as slide, open_slide(path) as local:
        slide.thumbnail(100)
        remote.proxy.reset()
        assert np.array_equal(
            slide.read_region(1600, 1600, 3200, 1600, 200, 100),
            local.read_region(1600, 1600, 3200, 1600, 200, 100),
        )
    assert remote.proxy.requests == 0


@pytest.mark.parametrize("fault", ["throttle", "error", "drop", "cut"])
def test_passing_faults_lose_no_tile(remote, path, fault):
    seen = set()

    def first_try_fails(*_):
        seen.add(len(seen))
        return fault if len(seen) % 3 == 1 else None

    remote.proxy.fault = first_try_fails
    window = {"window": (4, 4, 6, 6)}
    assert_same_tiles(read_tiles(remote.file, remote.options, **window), read_tiles(path, **window))


@pytest.mark.parametrize("requests_before", [0, 1, 3, 4])
@pytest.mark.parametrize(("fault", "error"), [("expired", FatalStorageError), ("denied", StorageError)])
def test_a_lasting_fault_is_never_taken_for_damage(remote, requests_before, fault, error):
    remote.proxy.script(*[None] * requests_before)
    remote.proxy.fault = fault
    with pytest.raises(error, match=fault) as raised:
        read_tiles(remote.file, remote.options)
    assert type(raised.value) is error


@pytest.mark.parametrize("source", ["", "/x.svs", "/folder", "/*.svs"])
def test_expired_credentials_stop_discovery(remote, s3, source):
    remote.proxy.fault = "expired"
    with pytest.raises(FatalStorageError, match="expired"):
        discover([s3.url + source], remote.options)


def test_a_file_that_shrinks_is_not_damaged(remote, s3, path):
    with open_slide(remote.file, remote.options) as slide:
        s3.fs.pipe_file(remote.file.url, path.read_bytes()[: remote.file.size * 19 // 20])
        with pytest.raises(StorageError, match="changed"):
            slide.thumbnail(1000)


def test_a_long_table_is_checked_by_one_listing(remote, s3, tmp_path):
    s3.fs.pipe({f"{s3.url}/{number}.svs": b"x" for number in range(100)})
    (tmp_path / "slides.txt").write_text("\n".join(f"{s3.url}/{number}.svs" for number in range(100)))
    assert [file.size for file in discover([tmp_path / "slides.txt"], remote.options)] == [1] * 100
    assert remote.proxy.requests <= 3


def test_dicom_on_s3(s3, tmp_path):
    local = write_dicom(tmp_path, tissue(), table=None)
    s3.fs.put(f"{tmp_path}/", f"{s3.url}/series/", recursive=True)
    (file,) = discover([s3.url], s3.options)
    assert_same_tiles(read_tiles(file, s3.options), read_tiles(local))


def test_openslide_formats_need_a_local_path(s3):
    s3.fs.pipe_file(f"{s3.url}/x.bif", b"II*\0")
    with pytest.raises(SlideSetupError, match="mount"):
        open_slide(f"{s3.url}/x.bif", s3.options)


@pytest.mark.parametrize("name", ["x.svs", "a b+c%20 é[1]&=@.svs"])
def test_signed_urls(s3, path, tmp_path, name):
    import s3fs

    s3.fs.put_file(str(path), f"{s3.url}/{name}")
    signer = s3fs.S3FileSystem(config_kwargs={"signature_version": "s3v4"}, **s3.options)
    signed = signer.sign(f"{s3.url}/{name}", 600)
    (tmp_path / "slides.csv").write_text(f"url\n{signed}\n{signer.sign(f'{s3.url}/gone.svs', 600)}\n")
    files = discover([tmp_path / "slides.csv", signer.sign(f"{s3.url}/{name}", 700)], s3.options)
    gone, file = sorted(files, key=lambda file: file.size)
    assert file.url == signed.partition("?")[0]
    assert "Signature" not in repr(files)
    assert file.stamp == stat(f"{s3.url}/{name}", s3.options).stamp
    window = {"window": (4, 4, 3, 3)}
    assert_same_tiles(read_tiles(file, s3.options, **window), read_tiles(path, **window))
    with pytest.raises(NotFoundError, match=r"gone\.svs does not exist"):
        open_slide(gone)


def test_http_faults(remote, s3, path):
    import s3fs

    signer = s3fs.S3FileSystem(config_kwargs={"signature_version": "s3v4"}, **remote.options)
    signed, window = signer.sign(remote.file.url, 600), {"window": (4, 4, 3, 3)}
    remote.proxy.script("throttle", "drop", None, "cut", "error")
    assert_same_tiles(read_tiles(signed, **window), read_tiles(path, **window))
    remote.proxy.fault = "denied"
    with pytest.raises(StorageError, match="signed URL has expired") as raised:
        open_slide(signed)
    assert "Signature" not in str(raised.value)


@pytest.fixture
def plain_server(tmp_path):
    """Python's own web server, which ignores Range headers."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return super().translate_path(path.rpartition("=")[2])

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_server_that_ignores_ranges(plain_server, tmp_path, monkeypatch):
    write_tiff(tmp_path / "a b.tiff", tissue())
    assert np.array_equal(whole(f"{plain_server}/a b.tiff"), tissue())
    monkeypatch.setattr(http, "MAX_UNRANGED_BYTES", 1000)
    with pytest.raises(StorageError, match="range requests"):
        open_slide(f"{plain_server}/a b.tiff")


def test_files_told_apart_only_by_their_query_are_refused(plain_server, tmp_path):
    for name in "a", "bb":
        (tmp_path / name).write_text(name)
    with pytest.raises(InputError, match="differ only in the query"):
        discover([f"{plain_server}/get?id=a", f"{plain_server}/get?id=bb"])
