"""Tables against the history of files. A row names a file, but the file may since hold other tissue."""

from collections.abc import Collection, Iterator, Mapping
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
    given: dict[str, str] = {}
    for former, present, url in _successions(slides, slides):
        if ends(url, former.file_id) and former.url not in given and present.url not in names:
            given[former.url] = names[present.url] = former.file_id
    replaced = {url: url for url in given}
    return replaced | names


def check_rows(
    slides: Collection[Entry],
    displaced: Collection[Entry],
    relinked: Collection[Entry],
    matches: Matches,
    rows: Mapping[str, str],
    by_id: bool,
) -> None:
    """Stop at a row that would land on the wrong tissue. `rows` holds each slide's name in `matches`."""
    moved = {entry.slide_id for entry in relinked}

    def patient_of(entry: Entry) -> str:
        """As its row has it, if that is from the column that gave the slide its own."""
        comparable = not entry.patient_column or fold(entry.patient_column) == fold(matches.patient_column)
        return matches.patients.get(rows.get(entry.slide_id, ""), "").casefold() if comparable else ""

    def fits(row_of: Entry, entry: Entry) -> bool:
        """Whether one slide's row repeats what is known of another, and contradicts nothing."""
        values = matches.values[rows[row_of.slide_id]]
        pairs = [(value, entry.metadata.get(name)) for name, value in values.items() if name != "mpp"]
        pairs.append((patient_of(row_of) or None, entry.patient_key or None))
        known = [new == old for new, old in pairs if new is not None and old is not None]
        return bool(known) and all(known)

    def stop(entry: Entry, other: Entry, fact: str) -> NoReturn:
        raise InputError(
            f"the table and the files' history disagree: the row {matches.keys[rows[entry.slide_id]]!r} "
            f"{fact}, but would go to {_told(entry)}. Give each of {entry.url} and {other.url} "
            "a row under its present path"
        )

    movers = [entry for entry in slides if entry.former_urls]
    displaced_ids = set(map(id, displaced))
    for former, present, _ in (*_successions(slides, slides), *_successions(displaced, movers, True)):
        if present.slide_id not in rows:
            continue
        own_row = id(former) not in displaced_ids and former.slide_id in rows
        if own_row and (
            fits(former, former) or patient_of(former) == former.patient_key != present.patient_key
        ):
            continue
        takes_patient = former.patient and patient_of(present) == former.patient_key != present.patient_key
        suspect = own_row or patient_of(present) or not moved.isdisjoint([former.slide_id, present.slide_id])
        if takes_patient or (suspect and not by_id and fits(present, former) and not fits(present, present)):
            stop(present, former, f"describes {_told(former)}")
        by_old_name = fold(matches.keys[rows[present.slide_id]]) in _spellings(former.file_id)
        known = present.patient or present.metadata
        confirmed = fits(present, present) or (present.patient and patient_of(present) == present.patient_key)
        if by_old_name and known and not (confirmed or by_id or id(former) in displaced_ids):
            stop(present, former, f"may mean {_told(former)}")
    for entry in slides if moved else ():
        if entry.slide_id in moved and entry.patient and patient_of(entry) not in ("", entry.patient_key):
            raise InputError(
                f"the table and the files' history disagree: the row {matches.keys[rows[entry.slide_id]]!r} "
                f"says patient {matches.patients[rows[entry.slide_id]]}, but the file holds {_told(entry)}. "
                "Correct the row; or, if it is right, index without the table and then run `wsidask metadata`"
            )


def _successions(
    formers: Collection[Entry], slides: Collection[Entry], last: bool = False
) -> Iterator[tuple[Entry, Entry, str]]:
    """Each former slide, one of other tissue that is now where it was, and that URL."""
    trails = [(e, url) for e in formers if last or e.former_urls for url in (*e.former_urls, *[e.url] * last)]
    vacated = {url for _, url in trails}
    present: dict[str, list[Entry]] = {}
    for entry in slides if trails else ():
        if entry.url in vacated:
            present.setdefault(entry.url, []).append(entry)
    for former, url in trails:
        yield from ((former, entry, url) for entry in present.get(url, ()) if last or entry.url != former.url)


def _spellings(slide_id: str) -> set[str]:
    name = fold(basename(slide_id))
    return {fold(slide_id), name, name.rpartition(".")[0]}


def _told(entry: Entry) -> str:
    whose = f" of patient {entry.patient}" if entry.patient else ""
    moved = f", which moved from {entry.former_urls[-1]} to {entry.url}" if entry.former_urls else ""
    return f"the slide {entry.slide_id}{whose}{moved or f' at {entry.url}'}"
