"""Labelled images, and their division into a database and queries."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from wsidask.errors import InputError
from wsidask.labels import Labels
from wsidask.progress import some
from wsidask.tables import match_metadata

FOLDS = 5
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
_FOLD_LINE = re.compile(r"(SOB_[BM]_([A-Z]+)-\d+-(\w+)-\d+-\d+\.png)\|(\d+)\|\d+\|(train|test)")


class Split(NamedTuple):
    """The numbers of the images in the database, and of those that query it."""

    train: tuple[int, ...]
    test: tuple[int, ...]


@dataclass(frozen=True)
class Images:
    name: str
    paths: list
    labels: np.ndarray
    patients: list
    splits: list[Split]
    unlabelled_fit: tuple[int, ...]
    """The images that a fit without labels may see."""
    whole: bool = False
    """Whether the compared methods take whole images in place of crops."""

    def __str__(self):
        sides = [[{self.patients[n] for n in part} for part in split] for split in self.splits]
        shared = len({patient for train, test in sides for patient in train & test})
        patients = (
            f"{shared} patients are on both sides of a split" if all(self.patients) else "patients unknown"
        )
        return f"{self.name}: {len(self.paths):,} images, {len(set(self.labels))} classes; {patients}"


def read_labelled(folder, table):
    """Five folds with like shares of each class. As in an archive, fits without labels see every image."""
    paths = {path.relative_to(folder).as_posix(): path for path in _pictures(folder)}
    matches = match_metadata(table, {name: str(path) for name, path in paths.items()})
    known = Labels.gather(matches.values).slides
    names = _shuffled(known)
    patients = [matches.patients.get(name) for name in names]
    groups = [patient or name for patient, name in zip(patients, names, strict=True)]
    if len(set(known.values())) < 2 or len(set(groups)) < FOLDS:
        raise InputError(f"{table} needs a label or diagnosis column, two classes and {FOLDS} patients")
    labels = _numbered([known[name] for name in names])
    folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(names, labels, groups)
    splits = [Split(tuple(train.tolist()), tuple(test.tolist())) for train, test in folds]
    return Images(folder.name, [paths[n] for n in names], labels, patients, splits, tuple(range(len(names))))


def read_breakhis(folder, fold_file):
    """One set for each magnification, labelled by the tumour type in the file names."""
    paths, lines = {path.name: path for path in _pictures(folder)}, fold_file.read_text("utf-8-sig").split()
    if strange := [line for line in lines or [""] if not _FOLD_LINE.fullmatch(line)]:
        raise InputError(f"{fold_file} needs lines of file|magnification|fold|part, not {strange[0][:80]!r}")
    rows = defaultdict(list)
    for line in _shuffled(lines):
        name, tumour, patient, magnification, part = _FOLD_LINE.fullmatch(line).groups()
        rows[int(magnification)].append((name, tumour, patient, part))
    if missing := sorted(name for same in rows.values() for name, *_ in same if name not in paths):
        raise InputError(f"{folder} lacks images that {fold_file.name} lists: {some(missing, 2)}")
    sets = []
    for magnification in sorted(rows):
        names, tumours, patients, parts = zip(*rows[magnification], strict=True)
        split = Split(*(tuple(n for n, part in enumerate(parts) if part == p) for p in Split._fields))
        if not all(split):
            raise InputError(f"{fold_file} needs both train and test images at {magnification}x")
        files, name = [paths[name] for name in names], f"BreakHis {magnification}x"
        sets.append(Images(name, files, _numbered(tumours), patients, [split], split.train, whole=True))
    return sets


def _pictures(folder):
    if not (paths := [path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES]):
        raise InputError(f"there are no images in {folder}")
    return paths


def _shuffled(names):
    """Search breaks ties by order, which must not follow the class as file names often do."""
    return np.random.default_rng(0).permutation(sorted(names)).tolist()


def _numbered(labels):
    return np.unique(labels, return_inverse=True)[1]
