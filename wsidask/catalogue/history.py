"""Tables against the history of files. A row names a file, but the file may since hold other tissue."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from posixpath import basename
from typing import NoReturn

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.names import ends
from wsidask.errors import InputError
from wsidask.tables import Matches
from wsidask.tables.values import fold


def table_names(slides: Collection[Entry]) -> dict[str, str]:
    """By URL, the files that a table knows by another name than their id.

    A slide that moved takes its id along. If another file took its path, a table means that file by it.
    """
    names: dict[str, str] = {}
    given_up: set[str] = set()
    for former, present in _successions(slides):
        if ends(present.url, former.file_id) and former.url not in given_up and present.url not in names:
            names[present.url] = former.file_id
            given_up.add(former.url)
    return {url: url for url in given_up} | names


@dataclass(frozen=True)
class Assignment:
    """The rows that slides are about to get."""

    matches: Matches
    rows: Mapping[str, str]
    """By slide id, the name under which `matches` has its row."""
    by_id: bool
    """Whether the rows name slide ids, and not files."""

    def check(
        self, slides: Collection[Entry], displaced: Collection[Entry], moved: Collection[Entry]
    ) -> None:
        """Stop at a row that would land on the wrong tissue. `moved` are the slides that just did."""
        just_moved = {entry.slide_id for entry in moved}
        for former, present in _successions(slides):
            if present.slide_id in self.rows and not self._knows_of_move(former, present):
                doubtful = former.slide_id in self.rows or bool(
                    {former.slide_id, present.slide_id} & just_moved
                )
                self._check_not_stale(former, present, doubtful)
                self._check_not_ambiguous(former, present)
        # A file that overwrote a slide may be its rescan, unless it came with a description of its own.
        movers = (e for e in slides if e.former_urls and e.described and e.slide_id in self.rows)
        for former, present in _occupants([(entry, entry.url) for entry in displaced], movers):
            if not (present.agrees(former) and self._fits(present, former)):
                self._check_not_stale(former, present, present.slide_id in just_moved)
        for entry in slides if moved else ():
            if (
                entry.slide_id in just_moved
                and entry.patient
                and self._patient(entry) not in ("", entry.patient_key)
            ):
                self._stop(
                    entry,
                    f"says patient {self.matches.patients[self.rows[entry.slide_id]]}",
                    "Correct the row; or, if it is right, index with no table, then run `wsidask metadata`",
                )

    def _knows_of_move(self, former: Entry, present: Entry) -> bool:
        """Whether the table has a right row for the slide that left, in its new place."""
        return former.slide_id in self.rows and (
            self._fits(former, former) or self._patient(former) == former.patient_key != present.patient_key
        )

    def _check_not_stale(self, former: Entry, present: Entry, doubtful: bool) -> None:
        """Many slides share a diagnosis, so a row with no patient is suspected only if it is `doubtful`."""
        patient = self._patient(present)
        takes_patient = patient and patient == former.patient_key != present.patient_key
        describes_former = self._fits(present, former) and not self._fits(present, present)
        if takes_patient or (describes_former and (patient or doubtful) and not self.by_id):
            self._stop(present, f"describes {_told(former)}", _rename_advice(former, present))

    def _check_not_ambiguous(self, former: Entry, present: Entry) -> None:
        """A name that is one slide's id and another's file needs something in the row to tell which."""
        name = fold(basename(former.file_id))
        cell = fold(self.matches.keys[self.rows[present.slide_id]])
        told = self._fits(present, present) or (
            present.patient and self._patient(present) == present.patient_key
        )
        contested = cell in (fold(former.file_id), name, name.rpartition(".")[0])
        if contested and present.described and not (told or self.by_id):
            self._stop(present, f"may mean {_told(former)}", _rename_advice(former, present))

    def _patient(self, entry: Entry) -> str:
        """As the slide's row has it, unless its own patient came from another column."""
        if entry.patient_column and fold(entry.patient_column) != fold(self.matches.patient_column):
            return ""
        return self.matches.patients.get(self.rows.get(entry.slide_id, ""), "").casefold()

    def _fits(self, row_of: Entry, entry: Entry) -> bool:
        """Whether one slide's row repeats something that is known of another, and contradicts nothing."""
        values = self.matches.values[self.rows[row_of.slide_id]]
        pairs = [(value, entry.metadata.get(name)) for name, value in values.items() if name != "mpp"]
        pairs.append((self._patient(row_of) or None, entry.patient_key or None))
        known = [new == old for new, old in pairs if new is not None and old is not None]
        return bool(known) and all(known)

    def _stop(self, entry: Entry, fact: str, advice: str) -> NoReturn:
        cell = self.matches.keys[self.rows[entry.slide_id]]
        raise InputError(
            f"the table and the files' history disagree: the row {cell!r} {fact}, "
            f"but would go to {_told(entry)}. {advice}"
        )


def _successions(slides: Collection[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Each slide that moved, with each slide that is now where it was."""
    return _occupants([(entry, url) for entry in slides for url in entry.former_urls], slides)


def _occupants(
    vacated: Collection[tuple[Entry, str]], slides: Iterable[Entry]
) -> Iterator[tuple[Entry, Entry]]:
    formers = defaultdict(list)
    for former, url in vacated:
        formers[url].append(former)
    for present in slides if formers else ():
        yield from ((former, present) for former in formers.get(present.url, ()))


def _told(entry: Entry) -> str:
    whose = f" of patient {entry.patient}" if entry.patient else ""
    where = f", which moved from {entry.former_urls[-1]} to" if entry.former_urls else " at"
    return f"the slide {entry.slide_id}{whose}{where} {entry.url}"


def _rename_advice(former: Entry, present: Entry) -> str:
    if former.url == present.url:
        return "Correct the row: the second slide has overwritten the first"
    return f"Give {present.url} and {former.url} each a row under that path, for the tissue that is there now"
