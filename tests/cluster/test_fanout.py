import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsidask
from scripts.simulate import Simulator
from tests.support import random_matrix, random_slides, run_cli, running_cluster
from wsidask.cluster import fanout
from wsidask.cluster.placement import place
from wsidask.errors import ClusterError, StoreError
from wsidask.search import DISTANCES, ROUTES, Request
from wsidask.store.manifest import SegmentRef

QUERY = random_matrix(4)[1:4, 2:5]


def build(store, segments=6, **keywords):
    for start in range(0, 5 * segments, 5):
        archive = wsidask.index_codes(random_slides(range(start, start + 5)), store, **keywords)
    return archive


def resident(client):
    """For each worker, the identity of each segment object that it holds, by path."""

    def look(dask_worker):
        held = getattr(
            getattr(dask_worker.plugins.get("wsidask-shards"), "shards", None), "held", {}
        ).values()
        return {ref.path: id(segment) for each in held for ref, (segment, _) in each.snapshot._held.items()}

    return client.run(look)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return build(tmp_path_factory.mktemp("fanout") / "store")


def test_hits_are_the_same_in_process_and_through_a_scheduler(local, cluster):
    remote = wsidask.open(local.url, client=cluster.client)
    asked = [{"proposals": route} for route in ROUTES] + [{"distance": distance} for distance in DISTANCES]
    for options in [*asked, {"whole": True}, {"where": {"slide_id": ["slide-003", "slide-021"]}}]:
        assert remote.search(QUERY, **options) == local.search(QUERY, **options) != [], options
    command = "search", local.url, "--slide", "slide-004", "--box", "0,0,768,768", "--format", "csv"
    assert run_cli(*command, "--scheduler", cluster.address).stdout == run_cli(*command).stdout != ""


def test_sixteen_clients_share_one_copy_of_each_segment(local, cluster):
    wsidask.open(local.url, client=cluster.client).load()
    before = resident(cluster.client)

    def search(number):
        with wsidask.open(local.url, scheduler=cluster.address) as archive:
            return archive.search(random_matrix(number)[:2, :2])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(search, range(16))) == [
            local.search(random_matrix(n)[:2, :2]) for n in range(16)
        ]
    assert resident(cluster.client) == before


def test_a_new_version_loads_only_what_changed_and_a_purge_reaches_the_workers(cluster, s3):
    url, keywords = f"{s3.url}/store", {"storage_options": s3.options, "client": cluster.client}
    archive = build(url, **keywords).load()
    paths = archive.source.snapshot.manifest.paths
    before = resident(cluster.client)
    wsidask.index_codes(random_slides([77]), url, **keywords)
    assert archive.refresh().search(random_matrix(77))[0].slide_id == "slide-077"
    after = resident(cluster.client)
    assert all(
        after[worker][path] == before[worker][path]
        for worker in after
        for path in before[worker].keys() & paths
    )

    archive.remove("slide-001")
    archive.compact(now=True)
    assert not any(held.keys() & paths for held in resident(cluster.client).values())
    assert len(archive.search(QUERY, k=100, per_slide=1)) == 30


def test_damage_on_a_worker_is_an_error(cluster, local, tmp_path):
    store = shutil.copytree(local.url, tmp_path / "store")
    archive = wsidask.index_codes(random_slides([50]), store, client=cluster.client)
    max(store.glob("segments/6-*/*/c.*"), key=os.path.getsize).unlink()
    with pytest.raises(StoreError, match="is missing"):
        archive.search(QUERY)


def test_workers_may_join_freeze_and_die(local, tmp_path, monkeypatch):
    monkeypatch.setattr(fanout, "SILENCE_SECONDS", 3)
    expected = local.search(QUERY)
    with running_cluster(tmp_path, workers=0) as cluster:
        archive = wsidask.open(local.url, client=cluster.client)
        with pytest.raises(ClusterError, match="no workers"):
            archive.search(QUERY)
        (first,) = cluster.add_workers(1)
        assert archive.search(QUERY) == expected
        second, third = cluster.add_workers(2)
        assert archive.search(QUERY) == expected
        shares = resident(cluster.client).values()
        assert sorted(map(len, shares)) == [2, 2, 2]

        third.send_signal(signal.SIGSTOP)
        threading.Timer(0.3, third.kill).start()
        assert archive.search(QUERY) == expected
        second.send_signal(signal.SIGSTOP)
        assert archive.search(QUERY) == expected
        first.send_signal(signal.SIGSTOP)
        with pytest.raises(ClusterError, match="did not answer, so these were not searched: segments/"):
            archive.search(QUERY)
        first.send_signal(signal.SIGCONT)
        assert archive.search(QUERY) == expected


def test_the_index_gives_the_same_hits_though_a_worker_dies_between_its_steps(tmp_path, monkeypatch):
    simulator = Simulator(seed=3)
    slides = list(simulator.archive(150))
    for start in range(0, 150, 50):
        local = wsidask.index_codes(slides[start : start + 50], tmp_path / "store")
    requests = [Request(query=simulator.queries(side, 1)[0], route="index", effort=0.2) for side in (1, 3)]
    eligible = np.ones(150, bool)
    expected = [local.source.search(request, eligible) for request in requests]
    assert not any(found.exact for found in expected)
    with running_cluster(tmp_path, workers=0) as cluster:
        doomed, _ = cluster.add_workers(2)
        source = wsidask.open(local.url, client=cluster.client).source
        assert source.search(requests[0], eligible).hits.tolist() == expected[0].hits.tolist()
        over_shards = source.over_shards
        monkeypatch.setattr(source, "over_shards", lambda *work: (over_shards(*work), doomed.kill())[0])
        assert source.search(requests[1], eligible).hits.tolist() == expected[1].hits.tolist()


def segments(sizes):
    return [SegmentRef(f"segments/1-{number}", "", 1, 1, size) for number, size in enumerate(sizes)]


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=40), st.integers(1, 8))
def test_every_segment_has_one_worker_and_shares_are_even(sizes, workers):
    placed = place(segments(sizes), {f"worker-{number}": 0 for number in range(workers)})
    assert sorted(ref.path for refs in placed.values() for ref in refs) == sorted(
        r.path for r in segments(sizes)
    )
    assert max(sum(ref.nbytes for ref in refs) for refs in placed.values()) <= sum(sizes) / workers + max(
        sizes
    )


def test_an_archive_that_cannot_fit_is_refused_with_both_sizes():
    with pytest.raises(ClusterError, match=r"needs 12\.00 GB.*2 workers can hold 5\.20 GB"):
        place(segments([400_000_000] * 30), {"a": 4 * 10**9, "b": 4 * 10**9})
