"""On a worker: what slides' headers say about a run to come."""

from collections.abc import Sequence
from functools import partial

from wsidask.catalogue.names import scene_id
from wsidask.ingest.jobs import Job, decoded, each_job, each_scene
from wsidask.ingest.read import Cut, Facts, Reading


def survey_files(cuts: list[Cut], jobs: Sequence[Job]) -> list[Facts]:
    """A row for each scene of each file."""

    def read(reading: Reading, facts: Facts) -> None:
        list(decoded(partial(reading.headers, cuts), facts))

    def survey(job: Job) -> list[Facts]:
        return [
            {"slide_id": _id(job, facts), "url": job.entry.url, **facts, **_outcome(facts, fault)}
            for facts, fault in each_scene(job, read).read
        ]

    return [row for rows in each_job(survey, jobs) for row in rows]


def _id(job: Job, facts: Facts) -> str:
    return scene_id(job.entry.slide_id, facts["scene"]) if facts["scenes"] > 1 else job.entry.slide_id


def _outcome(facts: Facts, fault: Exception | None) -> Facts:
    if fault:
        return {"state": "failed", "reason": str(fault)}
    return {"state": "readable" if facts["tiles"] else "empty", "reason": ""}
