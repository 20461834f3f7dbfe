import json
import subprocess
import sys
import uuid
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import wsidask
from tests.support import all_codes, random_matrix, random_slides
from wsidask.catalogue.entry import Entry
from wsidask.errors import NotFoundError, StoreError
from wsidask.store.compaction import plan_merges, untidy
from wsidask.store.garbage import collect
from wsidask.store.manifest import OutdatedError
from wsidask.store.objects import Objects
from wsidask.store.segments import write_segment
from wsidask.store.writer import Change, Writer

RACER = """
import json, sys, wsidask
from tests.support import random_slides
url, options, first = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
index_codes = wsidask.index_codes
print(flush=True), input()
for number in range(first, first + 12, 2):
    archive = index_codes(random_slides([number, number + 1]), url, storage_options=options)
    if number % 6 == first % 6:
        archive.compact(now=True, workers=1)
"""


def test_racing_writers_and_compactions_all_land_and_readers_see_whole_versions(place, pytestconfig):
    command = [sys.executable, "-c", RACER, place.url, json.dumps(place.options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    racers = [subprocess.Popen([*command, str(first)], **pipes) for first in (0, 6, 12)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write(b"\n")
        racer.stdin.close()
    expected = dict(random_slides(range(24)))
    while any(racer.poll() is None for racer in racers):
        try:
            archive = wsidask.open(place.url, **place.keywords)
        except NotFoundError:
            continue
        assert len(archive.slides()) % 2 == 0
        assert all(matrix == expected[name] for name, matrix in all_codes(archive).items())
    assert [racer.returncode for racer in racers] == [0, 0, 0]
    archive = wsidask.open(place.url, **place.keywords)
    assert all_codes(archive) == expected
    hits = archive.search(expected["slide-007"], proposals="scan", k=100)
    assert sorted(hit.slide_id for hit in hits) == sorted(expected)
    assert archive.verify() == []


def test_any_order_of_changes_leaves_what_a_dictionary_would_hold(place):
    numbers = st.sets(st.integers(0, 5), min_size=1, max_size=3)

    class Store(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.url = f"{place.url}-{uuid.uuid4().hex}"
            self.archive = wsidask.index_codes([], self.url, **place.keywords)
            self.codes, self.grades, self.removed = {}, {}, set()
            self.pinned, self.merge = None, None

        def writer(self):
            return Writer(Objects(self.url, place.options))

        @rule(chosen=numbers, seed=st.integers(0, 99), restore=st.booleans())
        def add(self, chosen, seed, restore):
            slides = {f"s{number}": random_matrix(seed + number, 2, 3) for number in chosen}
            wsidask.index_codes(slides.items(), self.url, restore=restore, **place.keywords)
            self.pinned = None if restore else self.pinned
            self.removed -= slides.keys() if restore else set()
            self.codes |= {name: matrix for name, matrix in slides.items() if name not in self.removed}

        @precondition(lambda self: self.codes)
        @rule(data=st.data())
        def remove(self, data):
            name = data.draw(st.sampled_from(sorted(self.codes)))
            assert self.archive.remove(name) == [name]
            del self.codes[name]
            self.grades.pop(name, None)
            self.pinned = None
            self.removed.add(name)

        @precondition(lambda self: self.codes)
        @rule(data=st.data(), grade=st.sampled_from(["low", "high"]))
        def amend(self, data, grade):
            name = data.draw(st.sampled_from(sorted(self.codes)))
            self.archive.metadata(pd.DataFrame({"slide": [name], "grade": [grade]}))
            self.grades[name] = grade

        @rule()
        def begin_merge(self):
            writer = self.writer()
            sources = untidy(writer)
            self.merge = (
                writer,
                Change(add=[merge() for merge in plan_merges(writer, sources)], retire=sources),
            )

        @precondition(lambda self: self.merge)
        @rule()
        def commit_merge(self):
            (writer, change), self.merge = self.merge, None
            with suppress(OutdatedError):
                writer.commit(lambda: change)

        @rule(now=st.booleans())
        def collect_garbage(self, now):
            collect(self.writer(), 0 if now else 1)
            self.pinned = None if now else self.pinned

        @rule()
        def pin(self):
            self.pinned = wsidask.open(self.url, **place.keywords), dict(self.codes)

        @invariant()
        def agrees(self):
            assert all_codes(self.archive.refresh()) == self.codes
            assert {
                row.slide_id: row["grade"] for row in self.archive.slides() if row.get("grade")
            } == self.grades
            hits = self.archive.search(wsidask.CodeMatrix([[0]]), per_slide=1)
            assert sorted(hit.slide_id for hit in hits) == sorted(self.codes)

        def teardown(self):
            assert self.archive.verify() == []
            if self.pinned:
                assert all_codes(self.pinned[0]) == self.pinned[1]

    examples = 4 if place.options else 15
    run_state_machine_as_test(Store, settings=settings(max_examples=examples, stateful_step_count=15))


def test_work_that_a_purge_collected_cannot_be_committed(place):
    archive = wsidask.index_codes(random_slides([0]), place.url, **place.keywords)
    writer = Writer(Objects(place.url, place.options))
    segment = write_segment(writer.objects, writer.manifest.version, [(7, random_matrix(7))])
    assert archive.compact().waiting == 1
    assert archive.compact(now=True).deleted == 1
    with pytest.raises(OutdatedError):
        writer.commit(lambda: Change(add=[segment]))
    assert archive.verify() == []


def test_commits_do_not_grow_with_the_catalogue(tmp_path):
    writer = Writer(Objects(tmp_path))
    written = []
    for start in range(0, 40_000, 500):
        before = set(tmp_path.glob("catalogue/*/zarr.json"))
        put = [Entry(slide_id=f"{n:06}", url=f"/{n:06}", state="empty") for n in range(start, start + 500)]
        writer.commit(lambda: Change(put=put))  # noqa: B023
        written.append(
            sum(path.stat().st_size for path in set(tmp_path.glob("catalogue/*/zarr.json")) - before)
        )
    assert max(written[40:]) <= max(written[:40])
    assert np.mean(written) < 5 * written[0]
    assert len(Writer(Objects(tmp_path)).entries) == 40_000


def test_a_file_system_that_ignores_the_condition_is_refused(monkeypatch):
    overwrite = MemoryFileSystem.pipe_file
    monkeypatch.setattr(
        MemoryFileSystem, "pipe_file", lambda fs, path, value, **_: overwrite(fs, path, value)
    )
    with pytest.raises(StoreError, match="ignores conditional writes"):
        wsidask.index_codes(random_slides([0]), "memory://careless")


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StoreError, match="is not a wsidask store"):
        wsidask.index_codes(random_slides([0]), tmp_path)
    with pytest.raises(StoreError, match="is not a wsidask store"):
        wsidask.open(tmp_path / "notes.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
