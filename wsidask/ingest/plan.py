"""Comparing the files that are there with the catalogue, to find what is left to do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import basename

from msgspec.structs import replace

from wsidask.catalogue.entry import Entry
from wsidask.catalogue.metadata import Descriptions, MetadataSource
from wsidask.catalogue.names import assign_ids
from wsidask.catalogue.removals import Removals, patient_text
from wsidask.errors import NotFoundError, StorageError
from wsidask.ingest.encode import Job
from wsidask.ingest.moves import (
    Move,
    copy_digests,
    each,
    find_doubles,
    find_moves,
    likeness,
    read_digests,
)
from wsidask.ingest.read import Reading, Resolution
from wsidask.slides import SlideFile, stat
from wsidask.storage import StorageOptions
from wsidask.store.writer import Writer
from wsidask.version import __version__


@dataclass(frozen=True, repr=False)
class Intake:
    """What a run was asked to take in."""

    sources: Sequence[str]
    """As public URLs."""
    files: Sequence[SlideFile]
    options: StorageOptions | None
    metadata: MetadataSource
    mpp: float | None = None
    restore: bool = False
    reading: Callable[[SlideFile, Resolution, StorageOptions | None], Reading] = Reading


@dataclass
class Plan:
    descriptions: Descriptions
    moves: list[Move]
    restored: list[str]
    """URLs, digests and patients to strike from the removals."""
    withheld: int
    vanished: list[str]
    new_ids: set[str]
    jobs: list[Job] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)
    barred: list[Entry] = field(default_factory=list)
    """New slides of removed patients."""


def plan(writer: Writer, intake: Intake) -> Plan:
    known = {file.url: entry for file in intake.files if (entry := writer.entry_at(file.url))}
    new = [file for file in intake.files if file.url not in known]
    gone = _gone(writer, intake, known, {file.size for file in new})
    moves, removed = _recognise(writer.removals, intake, known, new, gone)
    moved = {move.file.url: move.entry.slide_id for move in moves}
    relinked, withheld = set(moved.values()), set() if intake.restore else set(removed)

    files = [file for file in intake.files if file.url not in withheld]
    ids = assign_ids((file.url for file in files if file.url not in moved), writer.entries.values()) | moved
    result = Plan(
        descriptions=_describe(writer, intake, ids, withheld - known.keys()),
        moves=moves,
        restored=[text for pair in removed.items() for text in pair] if intake.restore else [],
        withheld=len(withheld),
        vanished=[e.slide_id for e in gone if e.slide_id not in relinked and _under(e.url, intake.sources)],
        new_ids=set(ids.values()) - writer.entries.keys(),
    )
    barred: dict[SlideFile, Entry] = {}
    for file in files:
        old = writer.entries.get(ids[file.url])
        entry = result.descriptions.apply(old or Entry(slide_id=ids[file.url], url=file.url, state="failed"))
        if (patient := patient_text(entry.patient)) in writer.removals:
            if not intake.restore:
                result.withheld += 1
                barred |= {} if old else {file: entry}
                continue
            result.restored.append(patient)
        resolution = Resolution.of(entry.metadata, intake.mpp or (None if entry.stated_mpp else entry.mpp))
        unfitted = writer.manifest.fit is None
        if unfitted or _due(entry, resolution) or (entry.stamp != file.stamp and file.url not in moved):
            result.jobs.append(Job(entry, intake.reading(file, resolution, intake.options)))
        else:
            result.unchanged.append(entry)
    digests = read_digests(list(barred), intake.options)
    result.barred = [replace(e, size=f.size, digest=digests.get(f.url, "")) for f, e in barred.items()]
    return result


def _recognise(
    removals: Removals, intake: Intake, known: Mapping[str, Entry], new: list[SlideFile], gone: list[Entry]
) -> tuple[list[Move], dict[str, str]]:
    """The slides that moved, and the files that were removed, as their digests by URL where read."""
    lost_sizes, named = {entry.size for entry in gone}, {file.url for file in new if file.url in removals}
    changed = [file for file in intake.files if file.url in known and known[file.url].stamp != file.stamp]
    suspects = [
        file
        for file in (*new, *changed)
        if (file.size in lost_sizes and file.url not in known)
        or (file.size in removals.sizes and (intake.restore or file.url not in named))
    ]
    digests = read_digests(suspects, intake.options)
    alike = {url for url, content in digests.items() if content in removals}
    moves = find_moves(
        gone, [file for file in new if file.url not in named or file.url not in alike], digests
    )
    relinked = {move.entry.slide_id for move in moves}
    moves += find_doubles([entry for entry in gone if entry.slide_id not in relinked], known, intake.files)
    kept = {move.file.url for move in moves} | {
        url for url in alike & known.keys() if known[url].digest == digests[url]
    }
    return moves, {url: digests.get(url, "") for url in (named | alike) - kept}


def _describe(writer: Writer, intake: Intake, ids: Mapping[str, str], withheld: set[str]) -> Descriptions:
    """Match the table to the slides as they will be, given this run's ids by URL."""
    if intake.metadata.table is None:
        return Descriptions()
    entries = writer.entries.values()
    urls = {e.slide_id: e.url for e in entries if e.url not in ids} | {name: url for url, name in ids.items()}
    new = [file for file in intake.files if file.url in ids and ids[file.url] not in writer.entries]
    digests = {ids[url]: content for url, content in copy_digests(new, entries, intake.options).items()}
    # A removed file has no claim on a name that is an indexed slide's id, or on the row of its own copy.
    names = set(map(basename, withheld))
    names -= {
        name
        for e in (entries if names else ())
        if (name := basename(e.url)) in names and (e.slide_id == name or e.content in writer.removals)
    }
    descriptions = intake.metadata.match(
        urls, entries, digests, [url for url in withheld if basename(url) in names]
    )
    if not intake.restore:
        descriptions.pass_over_stale(writer)
    return descriptions


def _due(entry: Entry, resolution: Resolution) -> bool:
    if entry.state == "failed" and entry.settled_by != __version__:
        return True
    return bool(entry.width_px) and resolution.given(entry.stated_mpp) != entry.mpp


def _gone(writer: Writer, intake: Intake, listed: Mapping[str, Entry], new_sizes: set[int]) -> list[Entry]:
    """Slides whose files no longer exist, of those that this run should have met or that may have moved."""

    def is_gone(entry: Entry) -> bool:
        with suppress(StorageError, ValueError):
            try:
                stat(entry.url, intake.options)
            except NotFoundError:
                return True
        return False

    unlisted = [entry for entry in writer.entries.values() if entry.url not in listed]
    copied = {likeness(entry) for entry in listed.values()} if unlisted else set()
    suspects = [
        e for e in unlisted if e.size in new_sizes or likeness(e) in copied or _under(e.url, intake.sources)
    ]
    return [entry for entry, lost in zip(suspects, each(is_gone, suspects), strict=True) if lost]


def _under(url: str, sources: Iterable[str]) -> bool:
    return any(url.startswith(source.rstrip("/") + "/") or fnmatchcase(url, source) for source in sources)
