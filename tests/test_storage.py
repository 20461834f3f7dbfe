import errno
import socket
import traceback

import pytest

from tests.proxy import Proxy
from wsidask import storage
from wsidask.errors import FatalStorageError, InputError, NotFoundError, StorageError
from wsidask.storage import locate, public_url, redact, retrying


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(storage, "BACKOFF_S", 0.001)
    monkeypatch.setattr(storage, "ATTEMPTS", 3)


@pytest.fixture
def proxy(s3_endpoint):
    with Proxy(s3_endpoint) as proxy:
        yield proxy


def fetch(url, options):
    fs, path = locate(url, options)
    return retrying(lambda: fs.cat_file(path, start=0, end=4), url)


@pytest.mark.parametrize(
    ("address", "public"),
    [
        ("https://host/a b.svs?X-Amz-Signature=s3cret&x='a b'#part", "https://host/a b.svs"),
        ("HTTPS://user:s3cret@host:8443/a.svs?sig=me@s3cret", "HTTPS://host:8443/a.svs"),
        ("sftp://user:s3/c@ret@host/a.svs", "sftp://host/a.svs"),
        ("https://host:8443/a@2x.png", "https://host:8443/a@2x.png"),
        ("s3://bucket/a@b?c#d.svs", "s3://bucket/a@b?c#d.svs"),
        ("file:///slides/a?.svs", "/slides/a?.svs"),
    ],
)
def test_public_urls(address, public):
    assert public_url(address) == public_url(public) == public


def test_redacting_keeps_the_rest_of_a_message():
    text = "403, url='https://u:p@host/a b.svs?sig=a'b%22&c=d': denied, as is tcp://u:p@host:1"
    assert redact(text) == "403, url='https://host/a b.svs': denied, as is tcp://host:1"


def test_an_unknown_protocol():
    with pytest.raises(InputError, match="cannot open nothing://host/x"):
        locate("nothing://user:s3cret@host/x")


@pytest.mark.parametrize(
    ("number", "kind", "attempts"),
    [
        (errno.ENOENT, NotFoundError, 1),
        (errno.EACCES, StorageError, 1),
        (errno.EROFS, StorageError, 1),
        (errno.ENOSPC, FatalStorageError, 1),
        (errno.EDQUOT, FatalStorageError, 1),
        (errno.ESTALE, StorageError, 3),
        (errno.ETIMEDOUT, StorageError, 3),
    ],
)
def test_local_errors(number, kind, attempts):
    calls = []

    def fail():
        calls.append(1)
        raise OSError(number, "reason", "/expired credentials/x")

    with pytest.raises(kind) as raised:
        retrying(fail, "/expired credentials/x")
    assert (type(raised.value), len(calls)) == (kind, attempts)


@pytest.mark.parametrize(
    ("fault", "kind", "reason", "requests"),
    [
        ("throttle", StorageError, "503 SlowDown, even after retries", 3),
        ("error", StorageError, "500", 3),
        ("cut", StorageError, "even after retries", 3),
        ("expired", FatalStorageError, "expired", 1),
        ("rejected", FatalStorageError, "rejected", 1),
        ("full", FatalStorageError, "full", 1),
        ("denied", StorageError, "denied", 1),
        ("archived", StorageError, "Glacier.*restore it", 1),
        ("key disabled", StorageError, "KMS key.*enabled", 1),
        ("key denied", StorageError, "KMS key.*kms:Decrypt", 1),
        ("key throttled", StorageError, "throttling.*fewer --workers", 3),
    ],
)
def test_s3_errors_and_how_often_they_are_tried(s3, proxy, fault, kind, reason, requests):
    s3.fs.pipe_file(f"{s3.url}/x", b"data")
    proxy.fault = fault
    with pytest.raises(kind, match=reason) as raised:
        fetch(f"{s3.url}/x", proxy.options)
    assert (type(raised.value), proxy.requests) == (kind, requests)
    assert "dummy-access-key" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None


def test_a_stalled_request_is_tried_again(s3, proxy, monkeypatch):
    monkeypatch.setattr(storage, "STALL_S", 0.5)
    monkeypatch.setattr(storage, "ATTEMPTS", 20)
    s3.fs.pipe_file(f"{s3.url}/x", b"data")
    proxy.script("stall", "drop")
    assert fetch(f"{s3.url}/x", proxy.options) == b"data"


def test_slow_failures_end_early_but_not_before_a_second_try(proxy, monkeypatch):
    monkeypatch.setattr(storage, "STALL_S", 0.2)
    monkeypatch.setattr(storage, "GIVE_UP_S", 0.1)
    fs, url = locate(f"{proxy.url}/x?sig=s3cret")
    proxy.fault, calls = "stall", []
    with pytest.raises(StorageError, match="even after retries") as raised:
        retrying(lambda: calls.append(1) or fs.cat_file(url), url)
    assert len(calls) == 2
    assert "s3cret" not in str(raised.value)


def test_a_refused_connection_is_not_a_missing_file():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/x"
        with pytest.raises(StorageError, match="even after retries"):
            retrying(lambda: locate(url)[0].info(url), url)


def test_missing_keys_and_buckets(s3):
    for url in f"{s3.url}/nothing", f"{s3.url}-nothing/x":
        with pytest.raises(NotFoundError):
            fetch(url, s3.options)


def test_missing_credentials(s3, monkeypatch, tmp_path):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    for name in "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE":
        monkeypatch.setenv(name, str(tmp_path / "none"))
    with pytest.raises(FatalStorageError, match="anon=true"):
        fetch(f"{s3.url}/x", s3.options | {"skip_instance_cache": True})


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("see s3://AKIA:se/cr+et@bucket/a.svs now", "see s3://bucket/a.svs now"),
        ("https://user:pa/s@s@127.0.0.1:9/a.svs", "https://127.0.0.1:9/a.svs"),
        ("abfs://slides/a.svs?sv=2020&sig=secret", "abfs://slides/a.svs"),
        ("s3://slides/what?.svs", None),
        ("http://127.0.0.1:9/a@b.svs", None),
        ("tcp://127.0.0.1:9 is run by me@here", None),
    ],
)
def test_redacting_knows_keys_with_slashes_and_signatures_of_any_scheme(text, clean):
    assert redact(text) == (clean or text)
