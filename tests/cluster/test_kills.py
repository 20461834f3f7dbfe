"""kill -9 of any part of a run loses only the work in flight."""

import pytest

import wsidask
from tests.support import all_codes, running_cluster, started, wait_until, write_slides
from wsidask.errors import NotFoundError


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Enough batches that a run is still going when its first has been committed."""
    folder = tmp_path_factory.mktemp("kills")
    originals = write_slides(folder / "originals", range(3), side_px=1536)
    (folder / "slides").mkdir()
    for number in range(45):
        (folder / f"slides/{number:02}.tiff").symlink_to(originals[number % 3])
    return folder / "slides"


@pytest.fixture(scope="module")
def undisturbed(slides, cluster):
    return all_codes(wsidask.index(slides, slides.with_name("undisturbed"), client=cluster.client))


def committed(store):
    try:
        return {row.slide_id for row in wsidask.open(store).slides()}
    except NotFoundError:
        return set()


def finish(slides, store, cluster, undisturbed):
    kept = committed(store)
    assert wsidask.verify(store) == []
    archive = wsidask.index(slides, store, client=cluster.client)
    assert set(archive.last_run.indexed) == undisturbed.keys() - kept
    assert all_codes(archive) == undisturbed


def test_killing_the_client(slides, undisturbed, cluster, tmp_path):
    with started("wsidask", "index", slides, "--store", tmp_path, "--scheduler", cluster.address):
        wait_until(lambda: committed(tmp_path))
    finish(slides, tmp_path, cluster, undisturbed)


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_killing_part_of_the_cluster(victim, slides, undisturbed, cluster, tmp_path):
    store = tmp_path / "store"
    with (
        running_cluster(tmp_path / "cluster") as doomed,
        started("wsidask", "index", slides, "--store", store, "--scheduler", doomed.address) as client,
    ):
        wait_until(lambda: committed(store))
        (doomed.workers[0] if victim == "worker" else doomed.scheduler).kill()
        status = client.wait(120)
    assert status == (0 if committed(store) == undisturbed.keys() else 1)
    assert status == 0 or victim == "scheduler"
    finish(slides, store, cluster, undisturbed)


def test_two_runs_at_once_both_land_with_no_slide_twice(slides, cluster, s3, tmp_path, monkeypatch):
    url, files = f"{s3.url}/store", sorted(slides.iterdir())
    common = (
        "--store",
        url,
        "--scheduler",
        cluster.address,
        "--store-option",
        f"endpoint_url={s3.options['endpoint_url']}",
    )
    with (
        started("wsidask", "index", *files[:6], *common) as one,
        started("wsidask", "index", *files[3:9], *common) as two,
    ):
        assert (one.wait(), two.wait()) == (0, 0)
    archive = wsidask.open(url, store_options=s3.options)
    assert [row.slide_id for row in archive.slides()] == [file.name for file in files[:9]]
    hits = archive.search(files[0], include_own=True, k=100)
    assert sorted(hit.slide_id for hit in hits) == [file.name for file in files[:9]]
    assert {hit.slide_id for hit in hits if hit.distance == 0} == {"00.tiff", "03.tiff", "06.tiff"}
