"""What an indexing run did, and what its user should hear of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec

from wsidask.catalogue.cases import copy_groups
from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.decision import Decision
from wsidask.catalogue.entry import Entry
from wsidask.ingest.table import report
from wsidask.progress import counted, log, some
from wsidask.slides import passed_over_text

_MOST_FAILURES_SHOWN = 20


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """As much of an entry as the summary of a run needs."""

    state: str
    reason: str
    tiles: int
    coded: bool
    one_of_several: bool
    """Whether its file has other scenes."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.state, entry.reason, entry.tiles, entry.coded, entry.scenes > 1)


@dataclass
class IndexRun:
    """What one run did, by slide id."""

    indexed: list[str] = field(default_factory=list)
    """Read in this run, and now indexed or partial."""
    empty: list[str] = field(default_factory=list)
    tiles: int = 0
    unchanged: int = 0
    relinked: list[str] = field(default_factory=list)
    """Found in files that had moved."""
    overwritten: list[str] = field(default_factory=list)
    """Taken out of the archive, because their files now hold other tissue."""
    failed: dict[str, str] = field(default_factory=dict)
    """With the reason. It includes slides that failed for good in an earlier run."""
    vanished: list[str] = field(default_factory=list)
    withheld: int = 0
    """Files that were passed over because they, or their patients, were removed."""
    passed_over: Mapping[str, int] = field(default_factory=dict)
    """How many files in the sources were not taken for slides, by the reason."""
    tied: list[str] = field(default_factory=list)
    """Imported features that were tied to their slides."""
    untied: dict[str, str] = field(default_factory=dict)
    """Those that have a namesake among the slides and were not, with the reason."""
    unmatched_rows: list[str] = field(default_factory=list)
    unmatched_slides: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        others = {
            "empty": len(self.empty),
            "unchanged": self.unchanged,
            "relinked": len(self.relinked),
            "overwritten": len(self.overwritten),
            "failed": len(self.failed),
            "vanished": len(self.vanished),
            "kept out as removed": self.withheld,
        }
        rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
        rest += f"; {passed_over_text(self.passed_over)}" if self.passed_over else ""
        return f"{counted(len(self.indexed), 'slide')} indexed ({counted(self.tiles, 'tissue tile')}){rest}"

    def conclude(
        self,
        last: Decision,
        read: Mapping[str, Outcome],
        listed: Mapping[str, Outcome],
        withheld: Collection[str],
        catalogue: Catalogue,
    ) -> None:
        """Count and log the outcome, given the plan, the slides read and listed, and the URLs kept out."""
        standing = {name: outcome for name, outcome in listed.items() if name not in read}
        self.indexed = [name for name, entry in read.items() if entry.coded]
        self.empty = [name for name, entry in read.items() if entry.state == "empty"]
        self.tiles = sum(entry.tiles for entry in read.values())
        self.failed = {
            name: e.reason for slides in (read, standing) for name, e in slides.items() if e.state == "failed"
        }
        relinked = set(self.relinked)
        self.unchanged = sum(e.state != "failed" and name not in relinked for name, e in standing.items())
        displaced = {entry.slide_id for entry in catalogue.removals.displaced}
        self.overwritten = [e.slide_id for e in last.whereabouts.overwritten if e.slide_id in displaced]
        self.vanished = [entry.slide_id for entry in last.whereabouts.vanished]
        self.withheld = len({*withheld, *(file.url for file in last.whereabouts.withheld)})
        self.unmatched_rows, self.unmatched_slides = last.leftovers.rows, last.leftovers.slides

        report(last)
        for slide_id, reason in sorted(self.failed.items())[:_MOST_FAILURES_SHOWN]:
            log.warning("%s failed: %s", slide_id, reason)
        groups = copy_groups(catalogue.entries.values()) if self.indexed else []
        presumed = {
            *last.whereabouts.presumed.keys() - last.coming.keys(),
            *(entry.url for entry in last.whereabouts.barred),
        }
        warnings = {
            "slides that were read only in part, as `wsidask slides` explains": [
                name for name, entry in read.items() if entry.state == "partial"
            ],
            "slides too coarse or small for the main scale, which have only others": [
                name for name, entry in read.items() if entry.coded and not entry.tiles
            ],
            "slides with no tile of tissue": self.empty,
            "slides whose files are identical to another's": [
                entry.slide_id
                for group in groups
                if any(e.slide_id in read for e in group)
                for entry in group
            ],
            "files that now hold other tissue, which inherits no patient or metadata": self.overwritten,
            "slides whose files have vanished, and which stay searchable": self.vanished,
            "files kept out for having a removed slide's path or a removed patient's row": list(presumed),
            "files kept out for resembling a removed slide of which only a sample is known": [
                file.url
                for file in last.whereabouts.withheld
                if file.url not in presumed and catalogue.removals.only_resembles(file)
            ],
        }
        for text, names in warnings.items():
            if names:
                log.warning("%s: %s", text, some(sorted(names)))
        log.info("%s", self)
