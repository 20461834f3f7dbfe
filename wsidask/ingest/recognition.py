"""Reading just enough of files to tell which known tissue they hold. The catalogue draws the conclusions."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain
from posixpath import basename
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from wsidask.catalogue.catalogue import Catalogue
from wsidask.catalogue.content import (
    Fingerprint,
    Listed,
    bytes_name,
    compare,
    digest_name,
    tiles_hashed,
    tiles_name,
)
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.removals import Removals
from wsidask.errors import NotFoundError, StorageError
from wsidask.ingest.fingerprints import cheap_to_hash, file_facts, hash_bytes, inode_of
from wsidask.ingest.jobs import survive
from wsidask.slides import SlideFile, header_names, stat
from wsidask.slides.fingerprint import sample
from wsidask.storage import StorageOptions

_REQUESTS_AT_ONCE = 32


class Decoding(Protocol):
    """Proofs that take a decoder, for files that were too large or too far away to hash whole."""

    def tiles_hash(self, file: SlideFile, scene: int, mpp: float | None) -> str: ...
    def gives_codes(self, file: SlideFile, entry: Entry) -> bool: ...
    def header(self, file: SlideFile) -> tuple[int, int, int, float | None]: ...


@dataclass(frozen=True, repr=False)
class Examiner:
    removals: Removals
    options: StorageOptions | None
    decoding: Decoding | None = None

    def sampled(self, file: SlideFile) -> Listed:
        digest, head = sample(file, self.options)
        return replace(unread(file), digest=digest, head=head)

    def confirmed(self, file: SlideFile, found: Listed, entries: Sequence[Entry]) -> Listed:
        """With what settles whether it holds these slides, or removed ones: the cheapest proof first."""

        def verdicts() -> list[tuple[Fingerprint, bool | None]]:
            removed = [(self.removals.slides[p], same) for p, same in self.removals.nominated(found).items()]
            return [*((entry, compare(entry, found)) for entry in entries), *removed]

        found = replace(found, hashes=(hashes := dict(found.hashes)), same_codes={})
        for size in {known.size for known, _ in verdicts() if 0 < known.size < file.size}:
            hashes[digest_name(size)] = sample(file, self.options, size).digest
        nominees = [known for known, same in verdicts() if same is not False and known.digest]
        sizes = {known.size for known in nominees if bytes_name(known.size) in known.hashes}
        for size in sizes | ({file.size} if nominees and cheap_to_hash(file) else set()):
            hashes |= hash_bytes(file, size, self.options)
        if decoding := self.decoding:
            unsettled = [known for known, same in verdicts() if same is None and known.size == file.size]
            for scene, mpp in {read for known in unsettled for read in tiles_hashed(known)}:
                hashes[tiles_name(scene, mpp)] = decoding.tiles_hash(file, scene, mpp)
            for known in unsettled:
                if isinstance(known, Entry) and known.key and not tiles_hashed(known):
                    found.same_codes[known.key] = decoding.gives_codes(file, known)
            if any(isinstance(known, Entry) and known.uncounted for known in nominees):
                found = replace(found, header=decoding.header(file))
        return found

    def identified(self, file: SlideFile, entries: Sequence[Entry]) -> Listed:
        found = self.sampled(file)
        return self.confirmed(file, found, [entry for entry in entries if entry.digest == found.digest])

    def fingerprinted(self, files: Sequence[SlideFile]) -> dict[str, Listed]:
        """By URL, what indexing would record of each file that can be read."""
        return _each(lambda f: Listed(f.url, f.size, f.stamp, **file_facts(f, self.options)), files)


def unread(file: SlideFile) -> Listed:
    return Listed(file.url, file.size, file.stamp, inode=inode_of(file))


class Examined(NamedTuple):
    files: dict[str, Listed]
    """By URL: the run's files, and any others that slides may have left."""
    gone: set[str]
    """URLs of slides at which there is no longer a file."""
    passed_over: set[str]
    """URLs of slides whose files lie in the run's sources, but were not taken for slides."""


def examine(
    catalogue: Catalogue, files: Sequence[SlideFile], sources: Sequence[str], examiner: Examiner, table: bool
) -> Examined:
    """A file is read only if it has changed, or may hold a known slide.

    With a `table`, so is one that may be a copy of its namesake, since one row can serve both.
    """
    entries, removals = catalogue.entries.values(), catalogue.removals
    listed = {file.url: Listed(file.url, file.size, file.stamp) for file in files}
    settled = _settled(catalogue, files)
    open_files = [file for file in files if file.stamp and file.url not in settled]
    if removals.slides:
        listed |= {file.url: unread(file) for file in open_files}
    loose = [entry for entry in entries if entry.url and entry.url not in settled]
    loose_urls, sizes = {e.url for e in loose}, {entry.size for entry in (*loose, *removals.displaced)}
    namesakes = _namesakes([f for f in open_files if f.url not in loose_urls], entries) if table else set()

    def may_be_known(file: SlideFile) -> bool:
        alike = file.url in loose_urls or file.size in sizes or _likeness(file) in namesakes
        return alike or removals.may_hold(listed[file.url])

    suspects = [file for file in open_files if may_be_known(file)]
    listed |= _each(examiner.sampled, suspects)
    digests = {listed[file.url].digest for file in suspects}
    copied = digests | {entry.digest for entry in entries if entry.url in settled} if loose else digests
    unlisted = {
        entry.url: entry.stamp
        for entry in loose
        if (entry.url not in listed and _under(entry.url, sources))
        or (entry.digest and entry.digest in copied and not listed.get(entry.url, Listed("")).stamp)
    }
    gone, changed = _look_for(unlisted, examiner.options)
    listed |= {url: replace(found, wanted=False) for url, found in _each(examiner.sampled, changed).items()}

    by_digest = defaultdict(list)
    for entry in chain(entries, removals.displaced) if suspects else ():
        if entry.digest in digests and (
            entry.url not in settled or not entry.key or _likeness(entry) in namesakes
        ):
            by_digest[entry.digest].append(entry)

    def confirmed(file: SlideFile) -> Listed:
        found, tenants = listed[file.url], catalogue.at(file.url)
        others = (entry for entry in by_digest.get(found.digest, ()) if entry not in tenants)
        return examiner.confirmed(file, found, [*tenants, *others])

    sampled = [file for file in (*suspects, *changed) if listed[file.url].digest]
    listed |= _each(confirmed, sampled)
    listed |= _new_copies([f for f in sampled if _likeness(f) in namesakes], listed, examiner.options)
    new = [f for f in open_files if f.url not in loose_urls and not removals.sighted(listed[f.url])]
    listed |= {
        url: replace(listed[url], name=name) for url, name in header_names(new, examiner.options).items()
    }
    return Examined(
        listed, gone, {url for url in unlisted.keys() - gone - listed.keys() if _under(url, sources)}
    )


def _settled(catalogue: Catalogue, files: Sequence[SlideFile]) -> set[str]:
    """The URLs of files that are as they were indexed.

    Local files of one size and time could have traded names unseen, so their inodes must be the same too.
    """
    stamps = {file.url: file.stamp for file in files}
    scenes = (e for e in catalogue.entries.values() if stamps.get(e.url) == e.stamp and not e.uncounted)
    shared = Counter(entry.stamp for entry in catalogue.entries.values() if not entry.scene)
    by_url = {file.url: file for file in files}
    return {
        entry.url
        for entry in scenes
        if not entry.inode
        or (shared[entry.stamp] < 2 and entry.size not in catalogue.removals.sizes)
        or inode_of(by_url[entry.url]) == entry.inode
    }


def _likeness(file: SlideFile | Entry) -> tuple[str, int]:
    return basename(file.url), file.size


def _namesakes(new: Sequence[SlideFile], entries: Iterable[Entry]) -> set[tuple[str, int]]:
    """The names and sizes that several files share."""
    counts = Counter(map(_likeness, chain(new, (e for e in entries if not e.scene)))) if new else Counter()
    return {likeness for likeness, count in counts.items() if count > 1}


def _new_copies(
    files: Sequence[SlideFile], listed: Mapping[str, Listed], options: StorageOptions | None
) -> dict[str, Listed]:
    """New files that share a digest have no tiles to compare yet, so they are hashed whole if need be."""
    alike = defaultdict(list)
    for file in files:
        alike[listed[file.url].digest].append(file)
    unsure = [
        file
        for group in alike.values()
        if len(group) > 1
        and any(cheap_to_hash(f) or compare(listed[group[0].url], listed[f.url]) is None for f in group)
        for file in group
    ]
    return _each(
        lambda f: replace(listed[f.url], hashes=listed[f.url].hashes | hash_bytes(f, f.size, options)), unsure
    )


def _look_for(stamps: Mapping[str, str], options: StorageOptions | None) -> tuple[set[str], list[SlideFile]]:
    """Of slides that the run did not list: the URLs that have no file, and the files that have changed."""
    gone, changed = set(), []

    def look(url: str) -> None:
        with suppress(StorageError, ValueError):
            try:
                file = stat(url, options)
            except NotFoundError:
                gone.add(url)
            else:
                changed.extend([file] if file.url == url and file.stamp != stamps[url] else [])

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(look, stamps))
    return gone, sorted(changed, key=lambda file: file.url)


def _each(read: Callable[[SlideFile], Listed], files: Sequence[SlideFile]) -> dict[str, Listed]:
    """By URL, for the files that can be read."""
    remote = any("://" in file.url for file in files)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE if remote else os.process_cpu_count()) as pool:
        found = pool.map(lambda file: survive(read, file), files)
        return {listed.url: listed for listed in found if isinstance(listed, Listed)}


def _under(url: str, sources: Iterable[str]) -> bool:
    return any(url.startswith(source.rstrip("/") + "/") or fnmatchcase(url, source) for source in sources)
