"""The one function that says what a command must do to the catalogue. It reads and writes nothing."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wsidask.catalogue.admission import admit
from wsidask.catalogue.catalogue import Catalogue, Draft
from wsidask.catalogue.content import Listed
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.erasure import keep_patients_out, remaining_copies, remove
from wsidask.catalogue.metadata import Leftovers, Table, describe
from wsidask.catalogue.moves import Whereabouts, follow_files
from wsidask.catalogue.removals import Removals
from wsidask.storage import Location


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    """What a command found, or was told."""

    files: Sequence[Listed] = ()
    gone: Collection[str] = ()
    """URLs of slides at which there is no longer a file."""
    passed_over: Collection[str] = ()
    """URLs of slides whose files are there, but are no longer taken for slides."""
    table: Table | None = None
    read: Sequence[Entry] = ()
    """Slides that were just encoded."""
    expected: Mapping[str, Entry] = field(default_factory=dict)
    """For those: `Decision.coming` of the decision that had them read."""
    remove: Sequence[Location] = ()
    remove_patients: Collection[str] = ()
    restore: bool = False


class Filed(NamedTuple):
    """A listed file that belongs in the archive."""

    url: str
    slides: list[Entry]
    """Its slides, by scene. A new file has one, which holds only its id, patient and metadata."""
    changed: bool
    """Whether it is new, or not as it was when its slides were read."""
    incomplete: bool
    """Whether it has scenes that the archive lacks, and that were not removed."""
    removed_scenes: frozenset[int]


@dataclass(frozen=True, kw_only=True, repr=False)
class Decision:
    put: list[Entry]
    erase: set[str]
    removals: Removals | None
    """None if they stay as they are."""
    files: Callable[[], Iterator[Filed]]
    """Made as they are asked for, since they hold whole entries. Ask before any slide is admitted."""
    coming: dict[str, Entry]
    whereabouts: Whereabouts
    leftovers: Leftovers
    admitted: list[Entry]
    removed: list[Entry]
    copies: list[str]
    """Slides that stay, though they are or may be identical to removed ones."""


def decide(catalogue: Catalogue, findings: Findings) -> Decision:
    """Id, patient, metadata and removal belong to the tissue, and follow it wherever its file goes."""
    draft, restore = Draft(catalogue), findings.restore
    removed = (
        remove(draft, findings.remove, findings.remove_patients)
        if findings.remove or findings.remove_patients
        else []
    )
    draft.erase(entry for url in findings.passed_over for entry in draft.at(url) if entry.state == "failed")
    found = follow_files(draft, findings.files, findings.gone, restore) if findings.files else Whereabouts()
    left = describe(draft, findings.table, findings.files, found, restore) if findings.table else Leftovers()
    admitted = admit(draft, findings.read, findings.expected, restore) if findings.read else []
    files = {file.url: file for file in findings.files if file.wanted}
    removed += keep_patients_out(draft, files, found, restore)
    found.withheld += [files[url] for url in {entry.url for entry in removed} & files.keys()]
    withheld = {file.url for file in found.withheld}
    return Decision(
        put=list(draft.put.values()),
        erase=draft.erased,
        removals=None if draft.removals == catalogue.removals else draft.removals,
        files=lambda: (
            _filed(draft, f, restore) for f in findings.files if f.wanted and f.url not in withheld
        ),
        coming=draft.coming,
        whereabouts=found,
        leftovers=left,
        admitted=[entry for entry in admitted if draft.get(entry.slide_id)],
        removed=removed,
        copies=remaining_copies(draft, removed),
    )


def _filed(draft: Draft, file: Listed, restore: bool) -> Filed:
    slides = draft.at(file.url)
    first = slides[0] if slides else draft.coming[file.url]
    removed = frozenset[int]()
    if not restore and (not slides or len(slides) < first.scenes):
        scenes = (
            draft.removals.slides[p].scene for p in draft.removals.matching(first.file if slides else file)
        )
        removed = frozenset(scene for scene in scenes if scene is not None) - {e.scene for e in slides}
    lacking = len(slides) + len(removed) < first.scenes
    changed = not slides or any(entry.stamp != file.stamp or entry.uncounted for entry in slides)
    return Filed(file.url, slides or [first], changed, lacking, removed)
