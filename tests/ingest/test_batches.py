"""How slides are shared out among tasks."""

import pytest

from wsidask.catalogue.entry import Entry
from wsidask.ingest.jobs import REMOTE_AT_ONCE, Job, batches


def jobs_in(folder, count):
    return [
        Job(Entry(slide_id=str(n), url=f"{folder}/{n}.svs", state="indexed", size=5_000_000), None)
        for n in range(count)
    ]


@pytest.mark.parametrize("count", [12, 50, 1000])
def test_remote_batches_keep_several_files_in_flight(count):
    jobs = jobs_in("s3://slides", count)
    runs = list(batches(jobs, 1))
    assert [job for run in runs for job in run] == jobs
    assert all(len(run) % REMOTE_AT_ONCE == 0 for run in runs[:-1])


def test_files_are_not_grouped_at_the_cost_of_idle_threads():
    assert [len(run) for run in batches(jobs_in("s3://slides", 6), 6)] == [1] * 6
