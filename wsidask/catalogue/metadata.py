"""Giving the rows of a table to slides, and stopping where they contradict a file's history."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from wsidask.catalogue.cases import copy_tokens
from wsidask.catalogue.catalogue import Draft
from wsidask.catalogue.content import Listed
from wsidask.catalogue.entry import Entry, columns_of
from wsidask.catalogue.history import Assignment, table_names
from wsidask.catalogue.moves import Whereabouts
from wsidask.catalogue.names import scene_id
from wsidask.tables import Matches, patient_rank
from wsidask.tables.values import fold


class Table(NamedTuple):
    """A metadata table, as the catalogue uses it."""

    match: Callable[[Mapping[str, str], Mapping[str, str], Sequence[str]], Matches]
    """As `tables.match_metadata`, given URLs by name, contents by name, and the known columns."""
    patient_chosen: bool = False
    """Whether the user named the patient column."""


@dataclass
class Leftovers:
    """What a table and the slides had that the other lacked."""

    rows: list[str] = field(default_factory=list)
    slides: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    """Slides of other patients, whose rows were passed over for giving them to removed patients."""


def describe(
    draft: Draft, table: Table, files: Sequence[Listed], found: Whereabouts, restore: bool
) -> Leftovers:
    """The table's columns replace those of the same name on the slides that it matches."""
    slides = [*(entry for entry in draft.entries().values() if not entry.path_taken), *draft.coming.values()]
    names, by_id = table_names(slides), False
    matches = _match(draft, table, slides, names, files, found.withheld)
    if names and not files and fold(matches.key_column) == "slide_id":
        # The archive's own listing, amended: its ids mean the tissue, whatever the files are called now.
        by_id, names = True, {}
        matches = _match(draft, table, slides, names, files, found.withheld, by_id)

    left, rows, changed = Leftovers(matches.unmatched_rows), {}, []
    for entry in slides:
        name = names.get(entry.url, entry.file_id)
        if entry.scenes > 1 and scene_id(entry.file_id, entry.scene) in matches.values:
            name = scene_id(entry.file_id, entry.scene)
        if name not in matches.values:
            left.slides.append(entry.slide_id)
            continue
        amended = _apply(entry, name, matches, table)
        if not restore and entry.patient and draft.removals.bars(amended.patient):
            left.stale.append(entry.slide_id)
        else:
            rows[entry.slide_id] = name
            changed += [amended] if amended != entry else []
    # A restoration is the way to say that a row is right, whatever the file's history.
    checked = [entry for entry in slides if entry.url not in draft.coming] if restore else slides
    Assignment(matches, rows, by_id).check(checked, draft.removals.displaced, found.relinked)
    for entry in changed:
        if entry.url in draft.coming:
            draft.coming[entry.url] = entry
        else:
            draft.write(entry)
    return left


def _match(
    draft: Draft,
    table: Table,
    slides: Collection[Entry],
    names: Mapping[str, str],
    files: Sequence[Listed],
    withheld: Collection[Listed],
    by_id: bool = False,
) -> Matches:
    """Rows by the name of each file, and of each scene of a file that has several."""
    unread = {file.url: file for file in files if file.digest and file.url in draft.coming}
    tokens = copy_tokens(
        [entry.found_in(unread[entry.url]) if entry.url in unread else entry for entry in slides]
    )
    urls, contents = dict[str, str](), dict[str, str]()
    for entry in slides:
        name = names.get(entry.url, entry.file_id)
        urls[name] = "" if by_id and entry.former_urls else entry.url
        contents.setdefault(name, tokens.get(entry.slide_id, name))
        if entry.scenes > 1:
            urls[scene := scene_id(entry.file_id, entry.scene)], contents[scene] = "", contents[name]
    for url in _claimants(draft, slides, withheld):
        urls[url], contents[url] = url, "removed"
    return table.match(urls, contents, columns_of(slides))


def _claimants(draft: Draft, slides: Collection[Entry], withheld: Collection[Listed]) -> list[str]:
    """Removed files keep their rows, so that no namesake takes them.

    One has no claim on a name that is an indexed slide's id, or on the row of its own copy.
    """
    by_name = defaultdict(list)
    for file in withheld:
        by_name[basename(file.url)].append(file.url)
    for entry in slides if by_name else ():
        name = basename(entry.url)
        indexed = name in by_name and draft.get(entry.slide_id)
        if indexed and (entry.file_id == name or draft.removals.matching(replace(entry.file, url=""))):
            del by_name[name]
    return [url for urls in by_name.values() for url in urls]


def _apply(entry: Entry, name: str, matches: Matches, table: Table) -> Entry:
    """A column of cases never displaces one of patients, and only the same column clears a patient."""
    entry = replace(entry, metadata=entry.metadata | matches.values[name])
    patient, old, new = matches.patients.get(name), entry.patient_column, matches.patient_column
    if patient and (table.patient_chosen or not old or patient_rank(new) <= patient_rank(old)):
        return replace(entry, patient=patient, patient_column=new)
    if not patient and old and fold(old) == fold(new):
        return replace(entry, patient=None, patient_column="").with_barcode_patient()
    return entry
