import sys

from tests.support import running_cluster
from wsidask.cluster.tasks import Tasks


def test_the_first_task_stops_the_profiler_that_can_deadlock_python_3_11(tmp_path):
    def note_profiler(dask_worker):
        dask_worker.noted = dask_worker.periodic_callbacks["profile"]
        return dask_worker.noted.is_running()

    with running_cluster(tmp_path, workers=1) as cluster, Tasks(cluster.client) as tasks:
        assert list(cluster.client.run(note_profiler).values()) == [True]
        assert tasks.map([int]) == [0]
        running = cluster.client.run(lambda dask_worker: dask_worker.noted.is_running())
        assert list(running.values()) == [sys.version_info >= (3, 12)]
