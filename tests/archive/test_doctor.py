import json
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import wsidask
from tests.proxy import Proxy
from tests.support import random_matrix, random_slides, run_cli, running_cluster, wait_until, write_slides
from wsidask.archive.building import doctor as doctoring
from wsidask.archive.building import host_checks
from wsidask.archive.building.doctor import doctor
from wsidask.archive.building.host_checks import Exam, Finding
from wsidask.cluster import fanout
from wsidask.errors import ClusterError

OTHER_RELEASE = "import wsidask.version; wsidask.version.__version__ = '0.0.1'"
NO_WSIDASK = "import sys; sys.modules['wsidask'] = None"
EVERY_CHECK = {"versions", "codecs", "weights", "slides", "store read", "store write"}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return write_slides(tmp_path_factory.mktemp("slides"), [0])[0].parent


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), workers=0) as cluster:
        yield cluster


@contextmanager
def worker(cluster, *options):
    (process,) = cluster.add_workers(1, *options)
    (address,) = cluster.client.nthreads()
    try:
        yield address, process
    finally:
        process.kill()
        wait_until(lambda: not cluster.client.nthreads())


def faults(checkup):
    return {(row.host, row.check): row.detail for row in checkup.faults}


def test_a_sound_cluster_passes_and_a_frozen_worker_is_named(cluster, slides, tmp_path, monkeypatch):
    with worker(cluster) as (address, process):
        checkup = doctor(slides, tmp_path / "new/archive.zarr", client=cluster.client)
        assert {row.state for row in checkup} == {"ok"}
        for host in ("client", address):
            assert {row.check for row in checkup if row.host == host} == EVERY_CHECK
        assert not list(tmp_path.iterdir())

        found = faults(doctor(store="memory://unshared", client=cluster.client))
        assert list(found) == [(address, "store write")]
        assert "does not see what the client writes" in found[address, "store write"]

        monkeypatch.setattr(fanout, "SILENCE_SECONDS", 0.5)
        process.send_signal(signal.SIGSTOP)
        assert list(faults(doctor(client=cluster.client))) == [(address, "answers")]


@pytest.mark.parametrize(
    ("preload", "cause"),
    [
        (OTHER_RELEASE, f"wsidask 0.0.1 but the client has {wsidask.__version__}"),
        (NO_WSIDASK, "cannot run wsidask"),
    ],
    ids=["other release", "no wsidask"],
)
def test_doctor_search_and_index_name_an_unfit_worker(cluster, slides, tmp_path, preload, cause):
    wsidask.index_codes(random_slides(range(2)), tmp_path / "codes.zarr")
    with worker(cluster, "--preload", preload) as (address, process):
        found = faults(doctor(client=cluster.client))
        assert list(found) == [(address, "versions")]
        assert cause in found[address, "versions"]
        with pytest.raises(ClusterError, match=cause) as searching:
            wsidask.open(tmp_path / "codes.zarr", client=cluster.client).search(random_matrix(0, 2, 2))
        with pytest.raises(ClusterError, match=cause) as indexing:
            wsidask.index(
                slides,
                tmp_path / "archive.zarr",
                client=cluster.client,
                storage_options={"secret": "PRIVATE"},
            )
        assert address in str(searching.value)
        assert address in str(indexing.value)
        assert process.poll() is None
        assert "PRIVATE" not in f"{cluster.client.get_worker_logs()} {cluster.client.get_scheduler_logs()}"


def test_a_scheduler_without_workers_is_a_fault(cluster):
    assert list(faults(doctor(client=cluster.client))) == [("scheduler", "workers")]


def test_an_existing_store_is_left_as_it_was(s3):
    archive = wsidask.index_codes(random_slides(range(2)), f"{s3.url}/codes.zarr", storage_options=s3.options)
    before = s3.fs.find(s3.url)
    checkup = doctor(store=archive.url, storage_options=s3.options)
    assert not checkup.faults
    assert f"read version {archive.version} " in str(checkup)
    assert s3.fs.find(s3.url) == before


def test_a_store_that_is_read_only_is_a_fault(s3, s3_endpoint):
    with Proxy(s3_endpoint) as proxy:
        proxy.fault = lambda method, _: "denied" if method == "PUT" else None
        found = faults(doctor(store=f"{s3.url}/archive.zarr", storage_options=proxy.options))
    assert list(found) == [("client", "store write")]


def test_the_command_fails_on_a_fault_and_shows_no_credential(s3, s3_endpoint):
    with Proxy(s3_endpoint) as proxy:
        proxy.fault = "rejected"
        options = [
            f"endpoint_url={proxy.url}",
            "key=PRIVATE-KEY",
            "secret=PRIVATE-SECRET",
            "token=PRIVATE-TOKEN",
        ]
        done = run_cli(
            *("doctor", f"{proxy.url}/slide.svs?signature=PRIVATE", "--store", f"{s3.url}/archive.zarr"),
            *(f"--storage-option={option}" for option in options),
            "--format=json",
        )
    assert done.returncode == 1
    failed = {row["check"] for row in json.loads(done.stdout) if row["state"] == "fault"}
    assert failed == {"slides", "store read", "store write", "weights"}
    assert "PRIVATE" not in done.stdout + done.stderr


def test_a_damaged_slide_is_only_a_warning_and_an_unknown_encoder_a_fault(tmp_path):
    (tmp_path / "cut.svs").write_bytes(b"II*\0 and no more")
    states = {row.check: row.state for row in doctor(tmp_path, encoder="no-such-encoder")}
    assert (states["slides"], states["weights"]) == ("warning", "fault")


def test_a_codec_that_gives_wrong_pixels_is_named(monkeypatch):
    import simplejpeg

    decode = simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *given, **named: ~decode(*given, **named))
    assert list(host_checks._broken_codecs()) == ["jpeg"]


def test_a_check_that_hangs_is_left_behind(monkeypatch):
    monkeypatch.setattr(host_checks, "CHECK_SECONDS", 0.05)
    mounted = threading.Event()
    assert Exam({"slides": mounted.wait})()["slides"].state == "fault"
    mounted.set()


@pytest.mark.parametrize(
    ("check", "theirs", "ours", "state"),
    [
        ("versions", {"python": "3.12.1"}, {"python": "3.12.7"}, "ok"),
        ("versions", {"python": "3.13.1"}, {"python": "3.12.1"}, "fault"),
        ("versions", {"dask": "2026.1.0"}, {"dask": "2026.1.1"}, "fault"),
        ("versions", {"imagecodecs": "2026.1.1"}, {"imagecodecs": "2026.3.6"}, "warning"),
        ("weights", np.array([1.001, 2]), np.array([1, 2]), "ok"),
        ("weights", np.array([2, 1]), np.array([1, 2]), "fault"),
        ("weights", np.array([np.nan, 2]), np.array([1, 2]), "fault"),
        ("slides", {"a.svs": "01"}, {"a.svs": "02"}, "fault"),
    ],
)
def test_a_worker_is_held_against_the_client(check, theirs, ours, state):
    assert doctoring._compared(check, Finding("ok", "", theirs), Finding("ok", "", ours)).state == state
