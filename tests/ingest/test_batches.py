"""How slides are shared out among tasks."""

import pytest

import wsidask
from tests.support import all_codes, write_slides
from wsidask.catalogue.entry import Entry
from wsidask.ingest import stream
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


def test_small_files_give_the_same_entries_and_codes_together_as_alone(tmp_path, monkeypatch):
    write_slides(tmp_path / "slides", range(4))
    (tmp_path / "slides/slide-001.tiff").write_bytes(b"II*\0 and no more")
    together = wsidask.index(tmp_path / "slides", tmp_path / "together", workers=1)
    monkeypatch.setattr(stream, "SMALL_FILE_BYTES", 0)
    alone = wsidask.index(tmp_path / "slides", tmp_path / "alone", workers=1)
    assert [row.state for row in together.slides()] == ["indexed", "failed", "indexed", "indexed"]
    assert (together.slides(), all_codes(together)) == (alone.slides(), all_codes(alone))
    assert [e.hashes for e in together.entries.values()] == [
        alone.entry(name).hashes for name in together.entries
    ]
