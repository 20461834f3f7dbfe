"""Whatever happens to files, every tissue keeps its own patient and id, and removed tissue stays out.

One state machine drives two archives: the whole product, and the catalogue alone for many more steps.
All files have one size and one digest, and the first have one time, so only their content tells them apart.
"""

import itertools
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import wsidask
from tests.catalogue.lookalikes import holders, lookalike, write_lookalike
from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.decision import Findings, decide
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.packed import Entries
from wsidask.errors import InputError
from wsidask.ingest.fingerprints import file_facts
from wsidask.ingest.plan import Intake, jobs_of, plan
from wsidask.ingest.table import open_table
from wsidask.slides import discover

PATHS = st.sampled_from([f"{folder}/{name}.tiff" for folder in ("new", "old") for name in "abc"])
ANCHOR = "always/anchor.tiff"


class Product:
    def __init__(self, folder):
        self.slides, self.store = folder / "slides", folder / "store"

    def index(self, table, source=None, restore=False):
        self.archive = wsidask.index(
            source or self.slides,
            self.store,
            metadata=table,
            restore=restore,
            tile_mpp=1.0,
            hasher="itq",
            workers=1,
            progress=False,
        )

    def amend(self, table):
        self.archive.metadata(table)

    def remove(self, slides=(), patients=()):
        self.archive.remove(slides, patient=patients)

    def compact(self):
        self.archive.compact(now=True, workers=1)
        assert self.archive.verify() == []

    def found(self, numbers):
        return {number: holders(self.archive, number, self.store.parent) for number in numbers}


class CatalogueAlone:
    """Files are recognised as in the product. In place of codes, a slide's key is its tissue's number."""

    def __init__(self, folder):
        self.slides, self.catalogue = folder / "slides", Catalogue()

    def index(self, table, source=None, restore=False):
        sources = [str(path) for path in source or [self.slides]]
        intake = Intake(sources, discover(sources), None, open_table(table), restore=restore)
        decision = self._apply(plan(self.catalogue, intake).decision)
        read = [self._read(job.entry.slide_id, job.reading.file) for job in jobs_of(decision, intake)]
        self._apply(decide(self.catalogue, Findings(read=read, expected=decision.coming, restore=restore)))

    def amend(self, table):
        self._apply(decide(self.catalogue, Findings(table=open_table(table))))

    def remove(self, slides=(), patients=()):
        self._apply(decide(self.catalogue, Findings(remove=slides, remove_patients=patients)))

    def compact(self):
        pass

    def found(self, numbers):
        return {
            n: [entry for entry in self.catalogue.entries.values() if entry.key == n + 1] for n in numbers
        }

    def _apply(self, decision):
        self.catalogue.update(Entries.of(decision.put), decision.erase, decision.removals)
        return decision

    def _read(self, slide_id, file):
        content = Path(file.url).read_bytes()
        key = next(number + 1 for number in itertools.count() if lookalike(number) == content)
        read = {"scenes": 1, "key": key, "tiles": 1, "width_px": 256, "size": file.size, "stamp": file.stamp}
        return Entry(slide_id=slide_id, url=file.url, state="indexed", **read, **file_facts(file, None))


def patient_of(number):
    return f"patient-{(number + 1) // 2}"


class Nights(RuleBasedStateMachine):
    """Files change by day. At night a run indexes them with a true table, with none, or with yesterday's."""

    def __init__(self, kind, parent):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.archive, self.slides = kind(self.folder), self.folder / "slides"
        self.files, self.scanned = {}, 0
        self.described, self.diagnoses, self.ids = set(), {}, {}
        self.removed, self.removed_patients = set(), set()
        self.indexed, self.last_table = False, None

    def table(self):
        rows = [(str(self.slides / path), patient_of(number)) for path, number in self.files.items()]
        return pd.DataFrame(rows, columns=["path", "patient"])

    def path(self, name):
        (path := self.slides / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def some(self, data):
        return data.draw(st.sampled_from(sorted(self.files.keys() - {ANCHOR})))

    @initialize(first=st.lists(PATHS, min_size=2, max_size=4, unique=True))
    def begin(self, first):
        for name in (ANCHOR, *first):
            self.scan(name)
        self.night("true")

    @rule(name=PATHS)
    def scan(self, name):
        """Add a file, or overwrite one."""
        write_lookalike(self.path(name), self.scanned, renew=self.indexed)
        self.files[name], self.scanned = self.scanned, self.scanned + 1

    @precondition(lambda self: len(self.files) > 1)
    @rule(data=st.data(), name=PATHS)
    def move(self, data, name):
        old = self.some(data)
        self.path(old).replace(self.path(name))
        self.files[name] = self.files.pop(old)

    @precondition(lambda self: len(self.files) > 2)
    @rule(data=st.data())
    def swap(self, data):
        one, other = self.some(data), self.some(data)
        if one != other:
            aside = self.path(one).replace(self.folder / "aside")
            self.path(other).replace(self.path(one))
            aside.replace(self.path(other))
            self.files[one], self.files[other] = self.files[other], self.files[one]

    @precondition(lambda self: len(self.files) > 1)
    @rule(data=st.data(), name=PATHS)
    def copy(self, data, name):
        if (original := self.some(data)) != name:
            shutil.copyfile(self.path(original), self.path(name))
            self.files[name] = self.files[original]

    @rule(table=st.sampled_from(["true", "none", "none"]))
    def night(self, table):
        self.archive.index(self.table() if table == "true" else None)
        if table == "true":
            self.last_table = self.table()
            self.described |= set(self.files.values())
            self.removed |= {n for n in self.files.values() if patient_of(n) in self.removed_patients}
        self.indexed = True
        for number, entries in self.archive.found(set(self.files.values()) - self.removed).items():
            paths = {str(self.slides / name) for name, held in self.files.items() if held == number}
            assert paths <= {entry.url for entry in entries}

    @precondition(lambda self: self.described >= set(self.files.values()) and not self.removed)
    @rule()
    def night_with_an_old_table(self):
        """It may stop, but it must not mix anyone up."""
        if self.last_table is not None and len(set(self.files.values())) == len(self.files):
            with suppress(InputError):
                self.archive.index(self.last_table)

    def known(self):
        """The tissue that the archive has been told of and not made to forget, bar the anchor's."""
        return sorted(self.described - self.removed - {0})

    @precondition(known)
    @rule(data=st.data(), diagnosis=st.sampled_from(["benign", "malignant"]))
    def amend(self, data, diagnosis):
        number = data.draw(st.sampled_from(self.known()))
        entries = self.archive.found([number])[number]
        if paths := [entry.url for entry in entries if not entry.path_taken]:
            self.archive.amend(pd.DataFrame({"path": paths, "diagnosis": diagnosis}))
            self.diagnoses.setdefault(number, set()).add(diagnosis)

    @precondition(known)
    @rule(data=st.data(), whole_patient=st.booleans())
    def remove(self, data, whole_patient):
        """The files may have changed since the last run."""
        number = data.draw(st.sampled_from(self.known()))
        if whole_patient:
            self.archive.remove(patients=[patient_of(number)])
            self.removed_patients.add(patient_of(number))
            self.removed |= {other for other in self.described if patient_of(other) == patient_of(number)}
        elif named := [entry.slide_id for entry in self.archive.found([number])[number] if entry.patient]:
            self.archive.remove(named[:1])
            self.removed.add(number)

    @precondition(lambda self: self.removed & set(self.files.values()))
    @rule(data=st.data())
    def restore(self, data):
        self.night("none")
        number = data.draw(st.sampled_from(sorted(self.removed & set(self.files.values()))))
        paths = [self.path(name) for name, held in self.files.items() if held == number]
        self.archive.index(
            pd.DataFrame({"path": map(str, paths), "patient": patient_of(number)}), paths, True
        )
        self.removed.discard(number)
        self.removed_patients.discard(patient_of(number))
        self.diagnoses.pop(number, None)
        self.ids.pop(number, None)
        self.last_table = None  # A removal erases the history that would show it to be old.

    @rule()
    def compact(self):
        self.archive.compact()

    @invariant()
    def every_tissue_is_its_own_patients(self):
        for number, entries in self.archive.found(range(self.scanned)).items():
            assert not (entries and number in self.removed)
            assert {entry.patient for entry in entries} <= {patient_of(number), None}
            diagnoses = {entry.metadata.get("diagnosis") for entry in entries}
            assert diagnoses <= {*self.diagnoses.get(number, ()), None}
            if entries and number in self.described:
                assert any(entry.patient for entry in entries)
                assert number not in self.diagnoses or any(diagnoses)
            ids, before = {entry.slide_id for entry in entries}, self.ids.get(number)
            assert not (ids and before) or ids & before
            self.ids[number] = ids

    def teardown(self):
        shutil.rmtree(self.folder)


@pytest.mark.parametrize(("kind", "examples", "steps"), [(CatalogueAlone, 40, 30), (Product, 2, 12)])
def test_any_history_of_files(tmp_path, kind, examples, steps):
    examples *= int(os.environ.get("WSIDASK_TEST_EFFORT", "1"))  # Raise it after changing the catalogue.
    chosen = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Nights(kind, tmp_path), settings=chosen)
