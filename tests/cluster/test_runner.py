from functools import partial

import pytest

from wsidask.cluster import messages
from wsidask.cluster.runner import DaskRunner
from wsidask.errors import ClusterError, InputError
from wsidask.ingest.tasks import Tasks
from wsidask.recipe import Recipe


def test_results_come_in_order_and_errors_keep_their_kind(cluster):
    with Tasks(DaskRunner(cluster.client)) as tasks:
        assert tasks.map(partial(pow, n, 2) for n in range(40)) == [n**2 for n in range(40)]
        with pytest.raises(InputError, match="--bits"):
            tasks.map([partial(Recipe, bits=0)])


def test_a_worker_of_another_release_says_so(cluster, monkeypatch):
    monkeypatch.setattr(messages, "__version__", "0.0.0")
    with Tasks(DaskRunner(cluster.client)) as tasks, pytest.raises(ClusterError, match=r"client has 0\.0\.0"):
        tasks.map([int])
