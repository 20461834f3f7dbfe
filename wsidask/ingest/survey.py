"""On a worker: what slides' headers say about a run to come."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wsidask.ingest.decoders import isolated
from wsidask.ingest.encode import Job, in_lanes, survive
from wsidask.recipe import Recipe


@dataclass(frozen=True)
class Survey:
    recipe: Recipe
    input_px: int
    jobs: Sequence[Job]

    def __call__(self) -> list[dict[str, Any]]:
        return in_lanes(self._look, self.jobs)

    def _look(self, job: Job) -> dict[str, Any]:
        facts: dict[str, Any] = {"slide_id": job.entry.slide_id, "url": job.entry.url}

        def read() -> None:
            assert job.reading
            with isolated(partial(job.reading.headers, self.recipe, self.input_px)) as steps:
                for step in steps:
                    facts.update(step)

        if fault := survive(read):
            return facts | {"state": "failed", "reason": str(fault)}
        return facts | {"state": "readable" if facts["tiles"] else "empty", "reason": ""}
