"""Giving each slide its row of a metadata table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, product
from typing import TYPE_CHECKING

from wsidask.errors import InputError
from wsidask.progress import log, some
from wsidask.storage import Location, StorageOptions, redact
from wsidask.tables.keys import (
    Links,
    SlideNames,
    barcode_patient,
    names_key,
    names_patients,
    names_slides,
    patient_column_of,
)
from wsidask.tables.reading import from_frame, load_table
from wsidask.tables.values import MISSING, Value, as_number, as_numbers, find_column, fold, words

if TYPE_CHECKING:
    import pandas as pd

type RowNumbers = tuple[int, ...]
type Cells = Mapping[str, Sequence[Value]]

_GDC_EMPTY = "'--"
MPP_RANGE = (0.01, 100.0)
_ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "barcode", "accession", "code", "md5"})
_FLOATED = re.compile(r"\d+\.0")
_MICRONS = re.compile(r"\s*(um|\N{GREEK SMALL LETTER MU}m|microns?)(/px|/pixel)?$")


@dataclass(frozen=True)
class Matches:
    """The values and the patient of each matched slide, by slide id, and what was left over on each side."""

    values: dict[str, dict[str, Value]]
    patients: dict[str, str]
    unmatched_rows: list[str]
    unmatched_slides: list[str]
    patient_column: str = ""
    key_column: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    """The cell of the key column by which each slide was matched."""


def match_metadata(
    table: Location | pd.DataFrame,
    slides: Mapping[str, str],
    *,
    contents: Mapping[str, str] | None = None,
    known_columns: Collection[str] = (),
    options: StorageOptions | None = None,
    key_column: str | None = None,
    patient_column: str | None = None,
    columns: Sequence[str] | None = None,
) -> Matches:
    """Match a table's rows to slides, given as slide id -> URL ("" for a slide that has none).

    One row may serve namesakes that have equal `contents`, which is by slide id too.
    A column takes the spelling of the one in `known_columns` that it differs from only in case or spaces.
    `columns` names the columns to keep. The patient and `mpp` are read whether it names them or not.
    """
    loaded = load_table(table, options) if isinstance(table, str | os.PathLike) else from_frame(table)
    names = _respelt([redact(name) for name in loaded.columns], known_columns)
    cells = {
        name: _cleaned(column, is_key=names_key(name) or name in (key_column, patient_column))
        for name, column in zip(names, loaded.columns.values(), strict=True)
    }
    patient = find_column(patient_column, cells) if patient_column else patient_column_of(cells)
    asked = find_column(key_column, cells) if key_column else None
    key, links = _choose_key(cells, slides, SlideNames(slides, contents or {}), asked, patient)
    matched = links.matched()
    wanted = cells.keys() if columns is None else {find_column(name, cells) for name in columns}
    mpp = next((name for name in cells if fold(name) == "mpp"), None)

    kept: dict[str, Sequence[Value]] = {}
    for name, column in cells.items():
        if name == mpp:
            kept["mpp"] = _resolutions(column, cells[key], matched)
        elif name not in wanted or name == key:
            continue
        elif name == patient or names_patients(name) or not _ID_WORDS.isdisjoint(words(name)):
            kept[name] = [cell or None for cell in column]
        else:
            kept[name] = _typed(column, cells[key], loaded.decimal_comma)
    patients = _patients(cells[patient], names_files=patient == key) if patient else []
    rows = _rows(links, cells[key])
    identifying = {name: kept[name] for name in kept if name == "mpp"}
    identifying |= {patient: patients} if patient else {}
    for slide_id, own in rows.items():
        one_case = links.by_case and len(set(map(fold, links.cells[slide_id]))) == 1
        _refuse_disagreement(slide_id, own, cells[key], identifying if one_case else kept | identifying)

    records = _agreed(set(rows.values()), kept)
    return Matches(
        values={s: dict(records[rows[s]]) for s in slides if s in rows},
        patients={s: patients[own[0]] for s, own in rows.items() if patients and patients[own[0]]},
        unmatched_rows=[cell or f"(no {key})" for cell in cells[key] if cell not in matched],
        unmatched_slides=[slide_id for slide_id in slides if slide_id not in rows],
        patient_column=patient or "",
        key_column=key,
        keys={slide_id: own[0] for slide_id, own in links.cells.items()},
    )


def _respelt(names: list[str], known: Collection[str]) -> list[str]:
    def plain(name: str) -> str:
        return fold(name).replace("_", " ")

    spellings = {plain(name): name for name in known if name not in names}
    return [name if name in known else spellings.pop(plain(name), name) for name in names]


def _cleaned(column: list[str], *, is_key: bool) -> list[str]:
    """Without credentials, and without the .0 that pandas gives whole numbers in a column with a gap."""
    if is_key and all(_FLOATED.fullmatch(cell) or cell.lower() in MISSING for cell in column):
        return [cell.removesuffix(".0") for cell in column]
    return [redact(cell) if "://" in cell else "" if cell == _GDC_EMPTY else cell for cell in column]


def _choose_key(
    cells: Mapping[str, list[str]],
    slides: Mapping[str, str],
    names: SlideNames,
    key: str | None,
    patient: str | None,
) -> tuple[str, Links]:
    # In a table of slides, a row says nothing about its patient's other slides.
    per_slide = key is None and any(map(names_slides, cells))
    candidates: dict[str, Links] = {}
    for column in [key] if key else cells:
        distinct = list(filter(None, dict.fromkeys(cells[column])))
        if not per_slide and (column == patient or names_patients(column)):
            links = names.link_groups(distinct)
        else:
            links = names.link_slides(distinct)
        if not (links.cells or links.ambiguous) and (not per_slide or names_slides(column)):
            groups = (
                distinct if key else [c for c in distinct if c[:5].upper() == "TCGA-" and barcode_patient(c)]
            )
            links = names.link_groups(groups) if groups else links
        if links.cells or links.ambiguous:
            candidates[column] = links
    if not candidates:
        raise _no_match(cells, slides, key)

    def merit(column: str) -> tuple[bool, int, int, bool]:
        """Ages and row numbers match slides named 1.svs and 2.svs by chance, so bare numbers come last."""
        matched = candidates[column].matched()
        titled = names_slides(column) or column == patient or words(column) == ["id"]
        credible = titled or not all(cell.isdigit() for cell in matched)
        return credible, len(matched), -len(candidates[column].ambiguous), names_slides(column)

    merits = {column: merit(column) for column in candidates}
    best, *rivals = [column for column in candidates if merits[column] == max(merits.values())]
    for cell, slide_ids in candidates[best].ambiguous.items():
        raise InputError(
            f"{cell!r} in the table's column {best!r} fits {len(slide_ids)} slides, such as {slide_ids[0]!r} "
            f"and {slide_ids[1]!r}; write the slide's path, with its folder"
        )
    for rival in rivals:
        if _rows(candidates[rival], cells[rival]) != _rows(candidates[best], cells[best]):
            raise InputError(
                f"the table's columns {best!r} and {rival!r} both name slides, but differently; "
                "choose one with --key-column"
            )
    if per_slide and not merits[best][0]:
        raise _no_match(cells, slides, key)
    return best, candidates[best]


def _no_match(cells: Mapping[str, list[str]], slides: Mapping[str, str], key: str | None) -> InputError:
    likely = (
        key or next(filter(names_slides, cells), None) or patient_column_of(cells) or next(iter(cells), "")
    )
    if not any(map(any, cells.values())):
        return InputError("the table has no rows")
    example = next(filter(None, cells[likely]), "")
    return InputError(
        f"no row of the table matches a slide: its column {likely!r} has values like {example!r} "
        f"and the slides have names like {next(iter(slides), '')!r}; "
        "add a column of file names or name one with --key-column"
    )


def _rows(links: Links, keys: list[str]) -> dict[str, RowNumbers]:
    """The rows of each slide."""
    rows_of = defaultdict(list)
    for row, cell in enumerate(keys):
        rows_of[cell].append(row)
    return {
        slide_id: tuple(row for cell in cells for row in rows_of[cell])
        for slide_id, cells in links.cells.items()
    }


def _refuse_disagreement(slide_id: str, rows: RowNumbers, keys: list[str], columns: Cells) -> None:
    first, *others = rows
    for row, (name, column) in product(others, columns.items() if others else ()):
        if column[row] != column[first]:
            raise InputError(
                f"the table has rows for {slide_id!r} that disagree: {name!r} is {column[first]!r} "
                f"for {keys[first]!r} and {column[row]!r} for {keys[row]!r}; "
                "keep one row, or leave that column out with --columns"
            )


def _agreed(cases: Collection[RowNumbers], columns: Cells) -> dict[RowNumbers, dict[str, Value]]:
    """The values that each case's rows share. The GDC, for one, gives a case a row for each treatment."""
    records = {rows: {name: column[rows[0]] for name, column in columns.items()} for rows in cases}
    several, differing = [rows for rows in cases if len(rows) > 1], []
    for name, column in columns.items():
        if split := [rows for rows in several if len({column[row] for row in rows}) > 1]:
            differing.append(name)
            for rows in split:
                records[rows][name] = None
            if all(record[name] is None for record in records.values()):
                for record in records.values():
                    del record[name]
    if differing:
        log.warning("columns that were left out where a case's rows differ in them: %s", some(differing, 20))
    return records


def _typed(column: list[str], keys: list[str], decimal_comma: bool) -> Sequence[Value]:
    """Numbers if every row with a key has one or a mark such as NA. A row of units has no key."""
    texts = [text for text in set(compress(column, keys)) if text.lower() not in MISSING]
    if texts and not any(text[0].isalpha() for text in texts):
        numbers = as_numbers(texts, decimal_comma)
        if None not in numbers.values():
            return [numbers.get(cell) for cell in column]
    return [unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ") or None for cell in column]


def _resolutions(column: list[str], keys: list[str], matched: set[str]) -> list[float | None]:
    low, high = MPP_RANGE
    mpps: dict[str, float] = {}
    for cell, key in zip(column, keys, strict=True):
        if key in matched and cell not in mpps and cell.lower() not in MISSING:
            mpp = as_number(_MICRONS.sub("", fold(cell)).replace(",", "."))
            if mpp is None or not low <= mpp <= high:
                raise InputError(
                    f"the table gives {key!r} an mpp of {cell!r}; "
                    f"write µm per pixel, from {low:g} to {high:g}, or leave the cell empty"
                )
            mpps[cell] = float(mpp)
    return [mpps.get(cell) for cell in column]


def _patients(patients: list[str], *, names_files: bool) -> list[str]:
    """Ids that differ only in letter case are one patient, and a mark such as NA is none."""
    if names_files:  # CAMELYON17's own table lists its slides' files under `patient`.
        patients = [(barcode_patient(cell) if "." in cell else None) or cell for cell in patients]
    first = dict.fromkeys([*MISSING, "unknown", "none"], "")
    return [first.setdefault(fold(patient), patient) for patient in patients]
