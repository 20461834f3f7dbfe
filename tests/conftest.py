import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest

from tests.s3 import s3_server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _cache_folder(tmp_path_factory):
    os.environ["WSIDASK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """The folder of real slides, images and tables."""
    folder = os.environ.get("WSIDASK_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("WSIDASK_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint):
    """An empty bucket: its `url`, the storage `options` that reach it, and a file system `fs`."""
    import s3fs

    options = {"endpoint_url": s3_endpoint}
    fs = s3fs.S3FileSystem(use_listings_cache=False, **options)
    bucket = f"test-{uuid.uuid4().hex[:12]}"
    fs.mkdir(bucket)
    return SimpleNamespace(url=f"s3://{bucket}", options=options, fs=fs)


@pytest.fixture(scope="module")
def client():
    """A Dask cluster inside this process, for a module's many small runs."""
    from distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", memory_limit=0, **local
        ) as cluster,
        Client(cluster, set_as_default=False) as running,
    ):
        yield running


@pytest.fixture
def tiny_lists(monkeypatch):
    """Segments that this process writes get posting lists however small, so that tests reach the index."""
    monkeypatch.setattr("wsidask.search.lists.LIST_TILES", 4)
    monkeypatch.setattr("wsidask.search.index.LIST_TILES", 4)
    monkeypatch.setattr("wsidask.search.shard.LEAST_LISTED_TILES", 4)
    monkeypatch.setattr("wsidask.store.segments.LEAST_LISTED_TILES", 4)
