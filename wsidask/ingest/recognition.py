"""Choosing which of a run's files must be read to be recognised. The catalogue draws the conclusions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from posixpath import basename
from typing import NamedTuple

from msgspec.structs import replace

from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.content import Listed, compare
from wsidask.catalogue.entry import Entry
from wsidask.errors import NotFoundError, StorageError
from wsidask.ingest.examiner import REQUESTS_AT_ONCE, Examiner, each_file, unread
from wsidask.ingest.fingerprints import cheap_to_hash, hash_bytes, inode_of
from wsidask.slides import SlideFile, header_names, stat
from wsidask.storage import StorageOptions

type Likeness = tuple[str, int]
"""A file's name and size."""


class Examined(NamedTuple):
    files: dict[str, Listed]
    """By URL: the run's files, and any others that slides may have left."""
    gone: set[str]
    """URLs of slides at which there is no longer a file."""
    passed_over: set[str]
    """URLs of slides whose files lie in the run's sources, but were not taken for slides."""


class _Recorded(NamedTuple):
    """What the catalogue says of a file that the run did not find as it was."""

    size: int
    stamp: str
    digest: str


def examine(
    catalogue: Catalogue, files: Sequence[SlideFile], sources: Sequence[str], examiner: Examiner, table: bool
) -> Examined:
    """A file is read only if it has changed, or may hold a known slide.

    With a `table`, so is one that may be a copy of its namesake, since one row can serve both.
    """
    removals, options = catalogue.removals, examiner.options
    unchanged, missed = _compare(catalogue, files)
    doubtful = [file for file in files if file.stamp and file.url not in unchanged]
    listed = {file.url: Listed(file.url, file.size, file.stamp) for file in files}
    listed |= {file.url: unread(file) for file in doubtful} if removals.slides else {}
    new = [file for file in doubtful if file.url not in missed]

    namesakes = _namesakes(new, catalogue.entries.values()) if table and new else set()
    sizes = {known.size for known in missed.values()} | {entry.size for entry in removals.displaced}
    suspects = [
        file
        for file in doubtful
        if file.url in missed
        or file.size in sizes
        or _likeness(file) in namesakes
        or removals.may_hold(listed[file.url])
    ]
    listed |= (sampled := each_file(examiner.sampled, suspects))

    digests = {file.digest for file in sampled.values()}
    sought = _sought(catalogue, missed, listed, digests, sources)
    gone, changed = _look_for(sought, options)
    listed |= {url: replace(file, wanted=False) for url, file in each_file(examiner.sampled, changed).items()}

    nominees = defaultdict(list)
    for entry in chain(catalogue.entries.values(), removals.displaced) if digests else ():
        if entry.digest in digests and (
            entry.url in missed or not entry.coded or _likeness(entry) in namesakes
        ):
            nominees[entry.digest].append(entry)

    def confirmed(file: SlideFile) -> Listed:
        found, own = listed[file.url], catalogue.at(file.url)
        others = (entry for entry in nominees.get(found.digest, ()) if entry not in own)
        return examiner.confirmed(file, found, [*own, *others])

    readable = [file for file in (*suspects, *changed) if listed[file.url].digest]
    listed |= each_file(confirmed, readable)
    listed |= _new_copies([file for file in readable if _likeness(file) in namesakes], listed, options)
    names = header_names([file for file in new if not removals.sighted(listed[file.url])], options)
    listed |= {url: replace(listed[url], name=name) for url, name in names.items()}
    passed_over = {url for url in sought.keys() - gone - listed.keys() if _under(url, sources)}
    return Examined(listed, gone, passed_over)


def _compare(
    catalogue: Catalogue, files: Sequence[SlideFile]
) -> tuple[Collection[str], dict[str, _Recorded]]:
    """The URLs of the files that are as they were indexed, and by URL the record of every other slide's.

    Local files of one size and time could have traded names unseen, so their inodes must be the same too.
    """
    stamps = {file.url: file.stamp for file in files}
    inodes, missed = dict[str, int](), dict[str, _Recorded]()
    for entry in catalogue.entries.values():
        if stamps.get(entry.url) == entry.stamp and not entry.uncounted:
            inodes[entry.url] = entry.inode
        elif entry.url:
            missed[entry.url] = _Recorded(entry.size, entry.stamp, entry.digest)
    shared = Counter(chain(stamps.values(), (known.stamp for known in missed.values())))
    sizes = catalogue.removals.sizes
    for file in files:
        alike = shared[file.stamp] > 1 or file.size in sizes
        if alike and (inode := inodes.get(file.url)) and inode != inode_of(file):
            del inodes[file.url]
            missed[file.url] = _Recorded(file.size, file.stamp, catalogue.at(file.url)[0].digest)
    return inodes.keys(), missed


def _sought(
    catalogue: Catalogue,
    missed: Mapping[str, _Recorded],
    listed: Mapping[str, Listed],
    digests: set[str],
    sources: Sequence[str],
) -> dict[str, str]:
    """The stamps, by URL, of slides that the run should have met, or whose tissue it may have met."""
    unseen = {url: known for url, known in missed.items() if url not in listed or not listed[url].stamp}
    if unseen:
        digests = digests | {e.digest for e in catalogue.entries.values() if e.url not in missed}
    return {
        url: known.stamp
        for url, known in unseen.items()
        if (known.digest and known.digest in digests) or (url not in listed and _under(url, sources))
    }


def _look_for(stamps: Mapping[str, str], options: StorageOptions | None) -> tuple[set[str], list[SlideFile]]:
    """Of these URLs, those that have no file, and the files that no longer have these stamps."""
    gone, changed = set(), []

    def look(url: str) -> None:
        with suppress(StorageError, ValueError):
            try:
                file = stat(url, options)
            except NotFoundError:
                gone.add(url)
            else:
                if file.url == url and file.stamp != stamps[url]:
                    changed.append(file)

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(look, stamps))
    return gone, sorted(changed, key=lambda file: file.url)


def _likeness(file: SlideFile | Entry) -> Likeness:
    return basename(file.url), file.size


def _namesakes(new: Sequence[SlideFile], entries: Iterable[Entry]) -> set[Likeness]:
    """The likenesses that a new file shares with another, or with a slide."""
    counts = Counter(map(_likeness, new))
    sizes = {file.size for file in new}
    indexed = {_likeness(entry) for entry in entries if entry.size in sizes}
    return {likeness for likeness, count in counts.items() if count > 1 or likeness in indexed}


def _new_copies(
    files: Sequence[SlideFile], listed: Mapping[str, Listed], options: StorageOptions | None
) -> dict[str, Listed]:
    """New files that share a digest have no tiles to compare yet, so they are hashed whole if need be."""
    alike = defaultdict(list)
    for file in files:
        alike[listed[file.url].digest].append(file)

    def unsure(group: Sequence[SlideFile]) -> bool:
        first = listed[group[0].url]
        return len(group) > 1 and any(
            cheap_to_hash(f) or compare(first, listed[f.url]) is None for f in group
        )

    def hashed(file: SlideFile) -> Listed:
        return replace(
            listed[file.url], hashes=listed[file.url].hashes | hash_bytes(file, file.size, options)
        )

    return each_file(hashed, [file for group in filter(unsure, alike.values()) for file in group])


def _under(url: str, sources: Iterable[str]) -> bool:
    return any(url.startswith(source.rstrip("/") + "/") or fnmatchcase(url, source) for source in sources)
