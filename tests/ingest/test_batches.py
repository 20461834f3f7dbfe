"""How slides are shared out among tasks."""

import pytest

from wsidask.catalogue.entry import Entry
from wsidask.ingest.encode import Job, batches


def jobs_in(folder, count):
    return [
        Job(Entry(slide_id=str(n), url=f"{folder}/{n}.svs", state="indexed", tiles=5000), None)
        for n in range(count)
    ]


@pytest.mark.parametrize("count", [12, 50, 1000])
def test_remote_batches_fill_both_lanes(count):
    jobs = jobs_in("s3://slides", count)
    runs = list(batches(jobs, 1))
    assert [job for run in runs for job in run] == jobs
    assert all(len(run) % 2 == 0 for run in runs)


def test_lanes_are_not_filled_at_the_cost_of_idle_threads():
    assert [len(run) for run in batches(jobs_in("s3://slides", 6), 6)] == [1] * 6
