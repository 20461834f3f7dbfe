import gc
import shutil

import numpy as np
import pytest

import wsidask
from tests.support import random_matrix, random_slides
from wsidask.errors import StoreError
from wsidask.store.bundles import BLOCK_BYTES, Bundle, MappedBundle, write_bundle
from wsidask.store.objects import Objects

QUERY = random_matrix(2)[:2, :2]


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def answers(store):
    archive = wsidask.open(store)
    return [archive.search(QUERY, proposals=route).to_dicts() for route in ("scan", "index")]


@pytest.mark.parametrize("harm", [flip, halve, lambda path: path.unlink()], ids=["flip", "halve", "delete"])
def test_harm_to_any_object_is_found_and_never_gives_wrong_hits(tmp_path, harm):
    sound = tmp_path / "sound"
    wsidask.index_codes(random_slides(range(5)), sound).remove("slide-001")
    wsidask.open(sound).compact(now=True, workers=1)
    expected = answers(sound)
    files = [path.relative_to(sound) for path in sound.rglob("*") if path.is_file()]
    refused = 0
    for number, file in enumerate(files):
        store = shutil.copytree(sound, tmp_path / str(number))
        harm(store / file)
        assert any(str(file) in fault for fault in wsidask.verify(store)), file
        try:
            assert answers(store) == expected, file
        except StoreError:
            refused += 1
    assert refused >= 5


def test_only_the_blocks_that_are_used_are_checked(tmp_path):
    objects, per_block = Objects(tmp_path), BLOCK_BYTES // 8
    ref = write_bundle(objects, "bundle", {"numbers": np.arange(21 * per_block)})
    flip(tmp_path / "bundle/numbers/c.0")
    mapped = MappedBundle(Bundle(objects, ref))
    mapped.check("numbers", np.array([0, 11 * per_block]), np.array([10 * per_block, 21 * per_block]))
    for start, stop in (10 * per_block - 5, 10 * per_block + 1), (11 * per_block - 1, 12 * per_block):
        with pytest.raises(StoreError, match="altered"):
            mapped.check("numbers", np.array([start]), np.array([stop]))


def test_a_damaged_cached_copy_is_fetched_again(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("WSIDASK_CACHE", str(tmp_path))
    url, keywords = f"{s3.url}/store", {"storage_options": s3.options}
    expected = wsidask.index_codes(random_slides(range(5)), url, **keywords).search(QUERY).to_dicts()
    gc.collect()
    flip(max((path for path in tmp_path.rglob("c.*")), key=lambda path: path.stat().st_size))
    archive = wsidask.open(url, **keywords)
    with pytest.raises(StoreError, match="altered"):
        archive.load()
    assert archive.search(QUERY).to_dicts() == expected


def test_a_store_that_lost_its_manifests_is_not_taken_for_empty(tmp_path):
    wsidask.index_codes(random_slides([0]), tmp_path)
    shutil.rmtree(tmp_path / "manifests")
    with pytest.raises(StoreError, match="manifests is missing"):
        wsidask.index_codes(random_slides([1]), tmp_path)


def test_a_later_format_is_refused(tmp_path):
    wsidask.index_codes([], tmp_path)
    root = tmp_path / "zarr.json"
    root.write_text(root.read_text().replace('"wsidask_format":2', '"wsidask_format":3'))
    with pytest.raises(StoreError, match="format 3; upgrade"):
        wsidask.open(tmp_path)
