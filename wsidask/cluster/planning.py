"""Comparing the files that are there with the catalogue, to find what is left to do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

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
    reading: type[Reading] = Reading


class Move(NamedTuple):
    entry: Entry
    file: SlideFile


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


def plan(writer: Writer, intake: Intake) -> Plan:
    removals, listed = writer.removals, {file.url for file in intake.files}
    new = [file for file in intake.files if file.url not in writer.urls]
    gone = _gone(writer, intake, listed, {file.size for file in new})

    sizes = {entry.size for entry in gone} | removals.sizes
    suspects = [file for file in new if file.size in sizes and (intake.restore or file.url not in removals)]
    found = _each(lambda file: survive(lambda: digest(file, intake.options)), suspects)
    digests = {file.url: text for file, text in zip(suspects, found, strict=True) if isinstance(text, str)}
    removed = {file.url for file in new if file.url in removals or digests.get(file.url, "") in removals}
    restored = [text for url in removed for text in (url, digests.get(url, ""))] if intake.restore else []
    withheld = set() if intake.restore else removed
    moves = _moves(gone, [file for file in suspects if file.url not in removed], digests)

    moved = {move.file.url: move.entry for move in moves}
    files = [file for file in intake.files if file.url not in withheld]
    ids = assign_ids((file.url for file in files if file.url not in moved), writer.entries.values())
    ids |= {url: entry.slide_id for url, entry in moved.items()}
    urls = {name: entry.url for name, entry in writer.entries.items()} | {
        name: url for url, name in ids.items()
    }
    relinked = {entry.slide_id for entry in moved.values()}
    vanished = [e.slide_id for e in gone if e.slide_id not in relinked and _under(e.url, intake.sources)]
    result = Plan(intake.metadata.match(urls), moves, restored, len(withheld), vanished)

    for file in files:
        known = writer.entries.get(ids[file.url])
        entry = result.descriptions.apply(
            known or Entry(slide_id=ids[file.url], url=file.url, state="failed")
        )
        if not known and (patient := patient_text(entry.patient)) in removals:
            if not intake.restore:
                result.withheld += 1
                continue
            restored.append(patient)
        resolution = Resolution.of(entry.metadata, intake.mpp or entry.mpp)
        unfitted = writer.manifest.fit is None
        if unfitted or _due(entry, resolution) or (entry.stamp != file.stamp and file.url not in moved):
            result.jobs.append(Job(entry, intake.reading(file, resolution, intake.options)))
        else:
            result.unchanged.append(entry)
    return result


def _due(entry: Entry, resolution: Resolution) -> bool:
    if entry.state == "failed" and entry.settled_by != __version__:
        return True
    return bool(entry.width_px) and resolution.given(entry.stated_mpp) != entry.mpp


def _gone(writer: Writer, intake: Intake, listed: set[str], new_sizes: set[int]) -> list[Entry]:
    """Slides whose files no longer exist, of those that this run should have met or that may have moved."""

    def is_gone(entry: Entry) -> bool:
        with suppress(StorageError, ValueError):
            try:
                stat(entry.url, intake.options)
            except NotFoundError:
                return True
        return False

    unlisted = [entry for entry in writer.entries.values() if entry.url not in listed]
    suspects = [e for e in unlisted if e.size in new_sizes or _under(e.url, intake.sources)]
    return [entry for entry, lost in zip(suspects, _each(is_gone, suspects), strict=True) if lost]


def _moves(gone: Iterable[Entry], new: Iterable[SlideFile], digests: dict[str, str]) -> list[Move]:
    by_digest = defaultdict(list)
    for entry in gone:
        by_digest[entry.digest].append(entry)
    moves = []
    for file in new:
        if twins := by_digest.get(digests.get(file.url, "unread")):
            name = file.url.rpartition("/")[2]
            twins.remove(entry := max(twins, key=lambda twin: twin.url.endswith(f"/{name}")))
            moves.append(Move(entry, file))
    return moves


def _under(url: str, sources: Iterable[str]) -> bool:
    return any(url.startswith(source.rstrip("/") + "/") or fnmatchcase(url, source) for source in sources)


def _each(request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(request, items))
