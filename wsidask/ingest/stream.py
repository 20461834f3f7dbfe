"""From files to rows of features. Small files share a decoder's replies and an encoder's calls."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import SlideSetupError, WsidaskError
from wsidask.ingest.decoders import CrashError, explained, isolated
from wsidask.ingest.jobs import Job, decoded
from wsidask.ingest.read import Facts, Reading, Tiles

SMALL_FILE_BYTES = 4 << 20
_GROUP_BYTES, _GROUP_STEPS = 1 << 20, 512
_END = None
"""Follows the steps of each file."""

type Steps = Callable[[Reading], Iterator[Any]]
"""Picklable. It runs in a decoder, and yields what a method of `Reading` does."""


class Stream:
    """Gives a reading's steps with features in place of pixels, by one function for each scale.

    The small local files among `jobs` are read together, and must be asked for in their order.
    """

    def __init__(
        self, steps: Steps, describe: Mapping[int, Callable[[Any], NDArray[Any]]], jobs: Iterable[Job] = ()
    ) -> None:
        self._steps, self._describe = steps, describe
        self._coming = deque(job.reading for job in jobs if job.reading and _is_small(job))
        self._shared = self._read_together(list(self._coming))

    def close(self) -> None:
        self._shared.close()

    def read(self, reading: Reading, facts: Facts) -> Iterator[Any]:
        """The steps other than facts, which go to `facts` as they come."""
        if not self._coming or self._coming[0] != reading:
            for step in decoded(partial(self._steps, reading), facts):
                yield from self._described([step])
            return
        self._coming.popleft()
        for step in list(takewhile(lambda step: step is not _END, self._shared)):
            if isinstance(step, WsidaskError):
                raise step
            if isinstance(step, dict):
                facts.update(step)
            else:
                yield step

    def _read_together(self, readings: list[Reading]) -> Generator[Any]:
        try:
            with isolated(partial(_grouped, self._steps, readings)) as groups:
                for group in groups:
                    yield from self._described(group)
        except (
            SlideSetupError
        ) as error:  # Any of them may have crashed or hung it, so each is now read alone.
            self._coming.clear()
            raise CrashError(str(error)) from None

    def _described(self, steps: list[Any]) -> list[Any]:
        for scale, describe in self._describe.items():
            # Imported slides come as rows already.
            places = [
                place
                for place, step in enumerate(steps)
                if isinstance(step, Tiles) and step.scale == scale and step.values.ndim > 2
            ]
            if batches := [steps[place].values for place in places]:
                rows = describe(np.concatenate(batches) if len(batches) > 1 else batches[0])
                parts = np.split(rows, np.cumsum([len(batch) for batch in batches[:-1]], dtype=int))
                for place, part in zip(places, parts, strict=True):
                    steps[place] = steps[place]._replace(values=part)
        return steps


def _is_small(job: Job) -> bool:
    assert job.reading
    return not job.skip and not job.remote and 0 < job.reading.file.size <= SMALL_FILE_BYTES


def _grouped(steps: Steps, readings: list[Reading]) -> Iterator[list[Any]]:
    """In a decoder: the steps of one file after another, in groups."""
    group, nbytes = [], 0
    for step in (step for reading in readings for step in _ended(steps(reading))):
        group.append(step)
        nbytes += step.values.nbytes if isinstance(step, Tiles) else 0
        if nbytes >= _GROUP_BYTES or len(group) >= _GROUP_STEPS:
            yield group
            group, nbytes = [], 0
    yield group


def _ended(steps: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from steps
    except Exception as error:
        yield explained(error)
    yield _END
