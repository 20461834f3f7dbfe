"""Comparing the files that are there with the catalogue, to find what is left to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from wsidask.cluster.encoding import Job, survive
from wsidask.cluster.reading import Reading, Resolution
from wsidask.errors import NotFoundError, StorageError
from wsidask.slides import SlideFile, digest, stat
from wsidask.storage import StorageOptions
from wsidask.store.catalogue import Entry
from wsidask.store.describing import Descriptions, MetadataSource
from wsidask.store.names import assign_ids
from wsidask.store.removals import patient_text
from wsidask.store.writer import Writer
from wsidask.version import __version__

T = TypeVar("T")
R = TypeVar("R")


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


class Move(NamedTuple):
    entry: Entry
    file: SlideFile
    double: Entry | None = None
    """What the file was indexed as, while the original was still there."""


@dataclass
class Plan:
    descriptions: Descriptions
    moves: list[Move]
    restored: list[str]
    """URLs, digests and patients to strike from the removals."""
    withheld: int
    vanished: list[str]
    jobs: list[Job] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)
    barred: list[Entry] = field(default_factory=list)
    """New slides of removed patients."""


def plan(writer: Writer, intake: Intake) -> Plan:
    removals = writer.removals
    known = {file.url: entry for file in intake.files if (entry := writer.entry_at(file.url))}
    new = [file for file in intake.files if file.url not in known]
    changed = [file for file in intake.files if file.url in known and known[file.url].stamp != file.stamp]
    gone = _gone(writer, intake, known, {file.size for file in new})

    sizes = {entry.size for entry in gone} | removals.sizes
    suspects = [file for file in new if file.size in sizes and (intake.restore or file.url not in removals)]
    digests = _digests([*suspects, *(file for file in changed if file.size in removals.sizes)], intake)
    moves = _moves(gone, [file for file in suspects if file.url not in removals], digests)
    moves += _doubles(gone, moves, known, intake.files)
    moved = {move.file.url: move.entry for move in moves}
    removed = {file.url for file in new if file.url in removals} | {
        url
        for url, content in digests.items()
        if content in removals and url not in moved and not (url in known and known[url].digest == content)
    }
    restored = [text for url in removed for text in (url, digests.get(url, ""))] if intake.restore else []
    withheld = set() if intake.restore else removed

    files = [file for file in intake.files if file.url not in withheld]
    ids = assign_ids((file.url for file in files if file.url not in moved), writer.entries.values())
    ids |= {url: entry.slide_id for url, entry in moved.items()}
    urls = {name: entry.url for name, entry in writer.entries.items() if entry.url not in moved}
    urls |= {name: url for url, name in ids.items()}
    relinked = {entry.slide_id for entry in moved.values()}
    vanished = [e.slide_id for e in gone if e.slide_id not in relinked and _under(e.url, intake.sources)]
    descriptions = intake.metadata.match(urls, withheld - known.keys())
    result = Plan(descriptions, moves, restored, len(withheld), vanished)
    barred: dict[SlideFile, Entry] = {}

    for file in files:
        old = writer.entries.get(ids[file.url])
        entry = descriptions.apply(old or Entry(slide_id=ids[file.url], url=file.url, state="failed"))
        if (patient := patient_text(entry.patient)) in removals:
            if not intake.restore:
                result.withheld += 1
                barred |= {} if old else {file: entry}
                continue
            restored.append(patient)
        resolution = Resolution.of(entry.metadata, intake.mpp or (None if entry.stated_mpp else entry.mpp))
        unfitted = writer.manifest.fit is None
        if unfitted or _due(entry, resolution) or (entry.stamp != file.stamp and file.url not in moved):
            result.jobs.append(Job(entry, intake.reading(file, resolution, intake.options)))
        else:
            result.unchanged.append(entry)
    digests = _digests(list(barred), intake)
    result.barred = [replace(e, size=f.size, digest=digests.get(f.url, "")) for f, e in barred.items()]
    return result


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
    copied = {_likeness(entry) for entry in listed.values()} if unlisted else set()
    suspects = [
        e for e in unlisted if e.size in new_sizes or _likeness(e) in copied or _under(e.url, intake.sources)
    ]
    return [entry for entry, lost in zip(suspects, _each(is_gone, suspects), strict=True) if lost]


def _digests(files: Sequence[SlideFile], intake: Intake) -> dict[str, str]:
    found = _each(lambda file: survive(lambda: digest(file, intake.options)), files)
    return {file.url: text for file, text in zip(files, found, strict=True) if isinstance(text, str)}


def _moves(gone: Sequence[Entry], new: Iterable[SlideFile], digests: dict[str, str]) -> list[Move]:
    """Among identical files, those that kept their names are paired first."""
    by_digest = defaultdict(list)
    for entry in gone:
        by_digest[entry.digest].append(entry)
    moves, likenesses = [], {_likeness(entry) for entry in gone}
    for file in sorted(new, key=lambda file: (digests.get(file.url), _name(file.url)) not in likenesses):
        if twins := by_digest.get(digests.get(file.url, "unread")):
            twins.remove(entry := max(twins, key=lambda twin: _name(twin.url) == _name(file.url)))
            moves.append(Move(entry, file))
    return moves


def _doubles(
    gone: Iterable[Entry], moves: Iterable[Move], known: Mapping[str, Entry], files: Iterable[SlideFile]
) -> list[Move]:
    """Slides that were moved by copying, with a run before the originals were deleted."""
    relinked = {move.entry.slide_id for move in moves}
    originals = {_likeness(entry): entry for entry in gone if entry.digest and entry.slide_id not in relinked}
    doubles = []
    for file in files if originals else ():
        copy = known.get(file.url)
        if copy and copy.stamp == file.stamp and (entry := originals.get(_likeness(copy))):
            facts = [(entry.metadata.get(name), value) for name, value in copy.metadata.items()]
            if all(a == b or None in (a, b) for a, b in [*facts, (entry.patient, copy.patient)]):
                doubles.append(Move(originals.pop(_likeness(copy)), file, copy))
    return doubles


def _likeness(entry: Entry) -> tuple[str, str]:
    return entry.digest, _name(entry.url)


def _name(url: str) -> str:
    return url.rpartition("/")[2]


def _under(url: str, sources: Iterable[str]) -> bool:
    return any(url.startswith(source.rstrip("/") + "/") or fnmatchcase(url, source) for source in sources)


def _each(request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(request, items))
