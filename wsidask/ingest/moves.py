"""Knowing slides by their content, where files were moved or copied."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from posixpath import basename
from typing import NamedTuple

from wsidask.catalogue.entry import Entry
from wsidask.ingest.encode import survive
from wsidask.slides import SlideFile, digest
from wsidask.storage import StorageOptions


class Move(NamedTuple):
    entry: Entry
    file: SlideFile
    double: Entry | None = None
    """What the file was indexed as, while the original was still there."""


def read_digests(files: Sequence[SlideFile], options: StorageOptions | None) -> dict[str, str]:
    """By URL, for the files that can be read."""
    found = each(lambda file: survive(lambda: digest(file, options)), files)
    return {file.url: text for file, text in zip(files, found, strict=True) if isinstance(text, str)}


def copy_digests(
    new: Sequence[SlideFile], entries: Iterable[Entry], options: StorageOptions | None
) -> dict[str, str]:
    """Those of the new files that have the name and size of another, or of an indexed slide."""
    if not new:
        return {}
    counts = Counter((basename(slide.url), slide.size) for slides in (new, entries) for slide in slides)
    return read_digests([f for f in new if f.size and counts[basename(f.url), f.size] > 1], options)


def find_moves(gone: Sequence[Entry], new: Iterable[SlideFile], digests: Mapping[str, str]) -> list[Move]:
    """Among identical files, those that kept their names are paired first, with the oldest ids."""
    by_digest = defaultdict(list)
    for entry in sorted(gone, key=_depth):
        by_digest[entry.digest].append(entry)
    moves, likenesses = [], set(map(likeness, gone))
    for file in sorted(new, key=lambda file: (digests.get(file.url), basename(file.url)) not in likenesses):
        if twins := by_digest.get(digests.get(file.url, "unread")):
            twins.remove(entry := max(twins, key=lambda twin: basename(twin.url) == basename(file.url)))
            moves.append(Move(entry, file))
    return moves


def find_doubles(gone: Iterable[Entry], known: Mapping[str, Entry], files: Iterable[SlideFile]) -> list[Move]:
    """Slides that were moved by copying, with a run before the originals were deleted."""
    originals = {likeness(entry): entry for entry in sorted(gone, key=_depth, reverse=True) if entry.content}
    doubles = []
    for file in files if originals else ():
        copy = known.get(file.url)
        if copy and copy.stamp == file.stamp and (entry := originals.get(likeness(copy))):
            facts = [(entry.metadata.get(name), value) for name, value in copy.metadata.items()]
            agree = all(a == b or None in (a, b) for a, b in [*facts, (entry.patient, copy.patient)])
            if agree and _depth(entry) < _depth(copy):
                doubles.append(Move(originals.pop(likeness(copy)), file, copy))
    return doubles


def likeness(entry: Entry) -> tuple[str, str]:
    return entry.digest, basename(entry.url)


def each[T, R](request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(request, items))


def _depth(entry: Entry) -> int:
    """Of two namesakes, the later has more folders in its id."""
    return entry.slide_id.count("/")
