"""Whole runs against an S3 server."""

import os

import pytest

import wsidask
from tests.proxy import Proxy
from tests.support import all_codes, write_slides
from wsidask.errors import FatalStorageError, InputError, NotFoundError


@pytest.fixture
def bucket(s3, tmp_path):
    for path in write_slides(tmp_path / "slides", range(3)):
        s3.fs.put_file(str(path), f"{s3.url}/slides/{path.name}")
    s3.fs.pipe_file(f"{s3.url}/cases.csv", b"slide,diagnosis\nslide-000,a\nslide-001,b\nslide-002,c\n")
    return s3


def stored_bytes(s3):
    return b"".join(s3.fs.cat(s3.fs.find(f"{s3.url}/store")).values())


def test_slides_table_and_store_each_through_their_own_options_despite_faults(
    bucket, s3_endpoint, tmp_path, client
):
    with Proxy(s3_endpoint) as reading, Proxy(s3_endpoint) as writing:
        reading.script("throttle", None, "drop", None, None, "cut", None, "error")
        writing.script(*["throttle", None, None, "drop", None, "error"] * 3)
        keys = {"key": os.environ["AWS_ACCESS_KEY_ID"], "secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
        options = {
            "storage_options": reading.options | keys,
            "store_options": writing.options | keys,
            "client": client,
        }
        archive = wsidask.index(
            f"{bucket.url}/slides/", f"{bucket.url}/store", metadata=f"{bucket.url}/cases.csv", **options
        )
        assert all_codes(archive) == all_codes(
            wsidask.index(tmp_path / "slides", tmp_path / "store", client=client)
        )
        assert [
            hit.diagnosis for hit in archive.search(wsidask.Region("slide-001.tiff"), include_own=True, k=1)
        ] == ["b"]
        assert not any("/store" in path for _, path, *_ in reading.log)
        assert not any(".tiff" in path for _, path, *_ in writing.log)

        reading.reset()
        assert (
            wsidask.index(f"{bucket.url}/slides/", f"{bucket.url}/store", **options).last_run.unchanged == 3
        )
        assert not any(".tiff" in path for _, path, *_ in reading.log)
    assert not any(secret.encode() in stored_bytes(bucket) for secret in keys.values())


def test_signatures_never_reach_the_store_and_new_ones_change_nothing(bucket, client):
    def signed(seconds):
        return [bucket.fs.url(path, expires=seconds) for path in bucket.fs.find(f"{bucket.url}/slides")]

    options = {"store_options": bucket.options, "client": client}
    archive = wsidask.index(signed(600), f"{bucket.url}/store", **options)
    assert [row.state for row in archive.slides()] == ["indexed"] * 3
    assert b"Signature" not in stored_bytes(bucket)
    assert wsidask.index(signed(900), f"{bucket.url}/store", **options).last_run.unchanged == 3


@pytest.mark.parametrize(
    ("fault", "where", "cause"), [("expired", ".tiff", "expired"), ("full", "/slide_keys/", "full")]
)
def test_expired_credentials_or_a_full_disk_stop_the_run_and_blame_no_slide(
    bucket, s3_endpoint, client, fault, where, cause
):
    with Proxy(s3_endpoint) as proxy:
        arguments = f"{bucket.url}/slides", f"{bucket.url}/store"
        proxy.fault = lambda _, path: fault if where in path else None
        with pytest.raises(FatalStorageError, match=cause):
            wsidask.index(*arguments, storage_options=proxy.options, client=client)
        proxy.fault = None
        archive = wsidask.index(*arguments, storage_options=proxy.options, client=client)
        assert (len(archive.last_run.indexed), archive.verify()) == (3, [])


def test_a_missing_bucket_and_keys_in_a_url_are_named_and_no_secret_is(bucket, client):
    options = {"storage_options": bucket.options, "client": client}
    with pytest.raises(NotFoundError, match="the bucket or folder above it is missing"):
        wsidask.index(f"{bucket.url}/slides", "s3://no-such-bucket/store", **options)
    with pytest.raises(InputError, match=r"^s3://slides/a: give S3 keys in a profile"):
        wsidask.index("s3://user:top/secret@slides/a", f"{bucket.url}/store", **options)
