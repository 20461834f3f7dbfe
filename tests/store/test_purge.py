import time
from datetime import UTC, datetime, timedelta

import fsspec
import pandas as pd
import pytest

import wsidask
from tests.proxy import Proxy
from tests.support import all_codes, random_matrix, random_slides
from wsidask.errors import NotFoundError, StorageError
from wsidask.store import compaction

SECRET = random_matrix(99)
TRACES = [b"private-case", b"rare-disease", b"patient-x", SECRET.codes[0, 0].tobytes()]


def traces(url, options=None):
    fs, root = fsspec.url_to_fs(str(url), use_listings_cache=False, **(options or {}))
    contents = [path.encode() + fs.cat_file(path) for path in fs.find(root)]
    return [trace for trace in TRACES if any(trace in content for content in contents)]


@pytest.fixture
def archive(place, tmp_path, monkeypatch):
    monkeypatch.setenv("WSIDASK_CACHE", str(tmp_path / "cache"))
    table = pd.DataFrame({"slide": ["private-case"], "diagnosis": ["rare-disease"], "patient": ["patient-x"]})
    slides = [*random_slides(range(3)), ("private-case", SECRET)]
    return wsidask.index_codes(slides, place.url, metadata=table, **place.keywords).load()


def test_a_removed_patient_is_hidden_at_once_and_purged_on_request(archive, place, tmp_path):
    assert traces(place.url, place.options) == TRACES
    assert archive.remove(patient="Patient-X") == ["private-case"]
    assert "private-case" not in {hit.slide_id for hit in archive.search(SECRET)}
    assert archive.compact(now=True, workers=1).due is None
    assert traces(place.url, place.options) == traces(tmp_path / "cache") == []
    assert all_codes(archive) == dict(random_slides(range(3)))


def test_readers_keep_their_version_through_the_grace_period(archive, place, monkeypatch):
    reader = wsidask.open(place.url, **place.keywords)
    wsidask.index_codes([("private-case", random_matrix(98))], place.url, **place.keywords)
    collected = archive.compact(workers=1)
    assert abs(collected.due - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=5)
    assert reader.codes("private-case") == SECRET

    archive.remove("private-case")
    collected = archive.compact(workers=1)
    monkeypatch.setattr(time, "time", lambda: collected.due.timestamp() + 1)
    assert archive.compact().due is None
    assert traces(place.url, place.options) == []


def test_a_purge_that_the_bucket_refuses_in_part_fails_and_names_what_is_left(s3, s3_endpoint):
    with Proxy(s3_endpoint) as proxy:
        slides = [*random_slides([0]), ("private-case", SECRET)]
        archive = wsidask.index_codes(slides, f"{s3.url}/store", storage_options=proxy.options)
        archive.remove("private-case")
        refusals = ["locked"]
        proxy.fault = lambda _, path: refusals.pop() if "?delete" in path and refusals else None
        with pytest.raises(StorageError, match=r"refused to delete .* (segments|catalogue)/0-"):
            archive.compact(now=True, workers=1)
        assert traces(archive.url, s3.options)
        assert archive.compact(now=True, workers=1).deleted == 1
        assert traces(archive.url, s3.options) == []


def test_a_reader_of_a_purged_version_moves_to_the_newest(tmp_path):
    wsidask.index_codes(random_slides(range(3)), tmp_path)
    reader = wsidask.open(tmp_path)
    wsidask.open(tmp_path).remove("slide-001")
    wsidask.open(tmp_path).compact(now=True, workers=1)
    assert {hit.slide_id for hit in reader.search(SECRET)} == {"slide-000", "slide-002"}


def test_removing_what_is_not_there_removes_nothing(tmp_path):
    archive = wsidask.index_codes(random_slides(range(2)), tmp_path)
    with pytest.raises(NotFoundError, match="no slide 'slide-9'"):
        archive.remove("slide-000", "slide-9")
    with pytest.raises(NotFoundError, match="no patient"):
        archive.remove("slide-000", patient="p1")
    assert len(archive.slides()) == 2


def test_compaction_leaves_even_shards_and_then_has_nothing_to_do(tmp_path, monkeypatch):
    for start in range(0, 40, 2):
        archive = wsidask.index_codes(random_slides([start, start + 1]), tmp_path)
    before = archive.search(SECRET[:2, :2], proposals="scan").to_dicts()
    monkeypatch.setattr(compaction, "_LEAST_SHARD_TILES", 10)
    archive.compact(now=True, workers=1)
    tiles = [ref.tiles for ref in archive.source.snapshot.manifest.segments]
    assert len(tiles) == 4
    assert max(tiles) - min(tiles) <= 48
    assert archive.search(SECRET[:2, :2], proposals="scan").to_dicts() == before
    version = archive.version
    archive.compact(now=True)
    assert archive.version == version
