"""Reading just enough of one file to tell whether it holds known tissue: the cheapest proof first."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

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
from wsidask.ingest.fingerprints import cheap_to_hash, file_facts, hash_bytes, inode_of
from wsidask.ingest.jobs import survive
from wsidask.slides import SlideFile
from wsidask.slides.fingerprint import sample
from wsidask.storage import StorageOptions

REQUESTS_AT_ONCE = 32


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
        """With its digest, which nominates the slides that it may hold."""
        digest, head = sample(file, self.options)
        return replace(unread(file), digest=digest, head=head)

    def confirmed(self, file: SlideFile, found: Listed, entries: Sequence[Entry]) -> Listed:
        """With what settles whether it holds these slides, or removed ones."""

        def verdicts(**changes: str) -> list[tuple[Fingerprint, bool | None]]:
            seen = replace(found, **changes)
            removed = [(self.removals.slides[p], same) for p, same in self.removals.nominated(seen).items()]
            return [*((entry, compare(entry, seen)) for entry in entries), *removed]

        found = replace(found, hashes=(hashes := dict(found.hashes)), same_codes={})
        for size in {known.size for known, _ in verdicts() if 0 < known.size < file.size}:
            hashes[digest_name(size)] = sample(file, self.options, size).digest
        nominees = [known for known, same in verdicts() if same is not False and known.digest]
        sizes = {known.size for known in nominees if bytes_name(known.size) in known.hashes}
        for size in sizes | ({file.size} if nominees and cheap_to_hash(file) else set()):
            hashes |= hash_bytes(file, size, self.options)
        if decoding := self.decoding:
            unsettled = [known for known, same in verdicts() if same is None and known.size == file.size]
            timeless = verdicts(stamp="") if _time_is_shared(found, entries) else []
            doubted = [known for known, same in timeless if same is None and known.size == file.size]
            for scene, mpp in {read for known in (*unsettled, *doubted) for read in tiles_hashed(known)}:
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
        return each_file(lambda f: Listed(f.url, f.size, f.stamp, **file_facts(f, self.options)), files)


def _time_is_shared(file: Listed, entries: Sequence[Entry]) -> bool:
    """Whether other local files may have its time, as all do that were unpacked together."""
    inodes = {entry.inode for entry in entries if entry.stamp == file.stamp}
    whole_seconds = file.stamp.endswith(("000000000", "-0"))
    return bool(file.inode) and (len(inodes) > 1 or (whole_seconds and file.inode not in inodes))


def unread(file: SlideFile) -> Listed:
    return Listed(file.url, file.size, file.stamp, inode=inode_of(file))


def each_file(read: Callable[[SlideFile], Listed], files: Sequence[SlideFile]) -> dict[str, Listed]:
    """By URL, for the files that can be read."""
    remote = any("://" in file.url for file in files)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if remote else os.process_cpu_count()) as pool:
        found = pool.map(lambda file: survive(read, file), files)
        return {listed.url: listed for listed in found if isinstance(listed, Listed)}
