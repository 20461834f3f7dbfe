"""From what a user names (files, folders, globs and tables) to the slides."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress

from wsidask.errors import FatalStorageError, InputError, NotFoundError, StorageError
from wsidask.progress import log, some
from wsidask.slides.address_tables import table_addresses
from wsidask.slides.files import SlideFile, in_parallel, is_litter, list_files, stat_file, suffix_of
from wsidask.slides.kinds import (
    DICOMS,
    HAMAMATSU_INDEXES,
    LABEL,
    SLIDE_SUFFIXES,
    is_sidecar,
    lacks_suffix,
    sort_listing,
)
from wsidask.slides.series import group_series
from wsidask.storage import Location, StorageOptions, absolute, is_denied, is_http, public_url

_ROWS_WORTH_A_LISTING = 100
_WILDCARD = re.compile(r"[*?[]")


class Listing(list[SlideFile]):
    """Slides, sorted by URL."""

    def __init__(self, slides: Iterable[SlideFile], passed_over: Mapping[str, int]) -> None:
        super().__init__(slides)
        self.passed_over = passed_over
        """How many other files lay among them, by extension or by the reason to leave them out."""


def discover(
    sources: Iterable[Location], options: StorageOptions | None = None, suffixes: Set[str] = SLIDE_SUFFIXES
) -> Listing:
    """Every slide that the sources name, once each. A file that only looks like a slide is among them."""
    finder, found = _Finder(options, suffixes), dict[str, SlideFile]()
    for source in sources:
        slides = finder.slides_of(absolute(source))
        if not slides:
            usual = [".svs", ".tiff", ".ndpi", ".dcm"] if suffixes == SLIDE_SUFFIXES else sorted(suffixes)
            raise InputError(f"{public_url(source)} holds no slides (files such as {', '.join(usual)})")
        for slide in slides:
            known = found.setdefault(slide.url, slide)
            if not known.stamp:
                found[slide.url] = slide
            elif slide.stamp not in ("", known.stamp) and slide.address != known.address:
                raise InputError(
                    f"{slide.url} names several files that differ only in the query, which is not stored"
                )
    sidecars = {url: LABEL for url, file in found.items() if is_sidecar(file)}
    if 0 < len(sidecars) < len(found):  # A shell's glob or a table names them with the slides.
        log.warning("left out as labels or thumbnails: %s", some(sorted(sidecars)))
        found = {url: file for url, file in found.items() if url not in sidecars}
    reasons = Counter(why for url, why in (finder.passed_over | sidecars).items() if url not in found)
    return Listing((found[url] for url in sorted(found)), dict(reasons.most_common()))


def passed_over_text(passed_over: Mapping[str, int]) -> str:
    """For a summary, such as "3 other files passed over (.xml: 2, labels or thumbnails: 1)"."""
    total, kinds = sum(passed_over.values()), [f"{why}: {count:,}" for why, count in passed_over.items()]
    return f"{total:,} other file{'s' * (total != 1)} passed over ({some(kinds)})"


def stat(location: Location, options: StorageOptions | None = None) -> SlideFile:
    """The slide that one file is, or belongs to."""
    file = stat_file(absolute(location), options)
    if file is None:
        raise InputError(f"{public_url(location)} is a folder, not a slide")
    return _Finder(options, SLIDE_SUFFIXES).completed([file], {file.url})[0]


class _Finder:
    def __init__(self, options: StorageOptions | None, suffixes: Set[str]) -> None:
        self._options, self._suffixes = options, suffixes
        self._folders: dict[str, list[SlideFile]] = {}
        """The files of each folder that has been listed, by its URL."""
        self.passed_over: dict[str, str] = {}

    def slides_of(self, address: str) -> list[SlideFile]:
        try:
            file = stat_file(address, self._options)
        except NotFoundError:
            if is_http(address) or not _WILDCARD.search(address):
                raise
            return self.completed(self._matching(address))
        if file is None:
            return self.completed(self._under(address))
        if file.suffix in self._suffixes or (is_http(address) and not file.suffix):
            return self.completed([file], {file.url})
        from wsidask.tables import TABLE_SUFFIXES

        if file.url.lower().endswith(TABLE_SUFFIXES):
            rows = table_addresses(address, self._options, self._suffixes)
            return self.completed(self._of_rows(rows), set(map(public_url, rows)))
        if self._suffixes == SLIDE_SUFFIXES and lacks_suffix(file) and (slides := self.completed([file])):
            return slides
        kind = "a slide" if self._suffixes == SLIDE_SUFFIXES else f"a {min(self._suffixes)} file"
        raise InputError(f"{file.url} is not {kind}, a folder or a table of slides")

    def completed(self, files: Sequence[SlideFile], named: Set[str] = frozenset()) -> list[SlideFile]:
        """Join each file with the others of its slide. A URL in `named` stays, whatever its file holds."""
        slides, unsorted = [], {}
        for file in files:
            if not file.stamp or file.members:
                slides.append(file)
            elif _may_be_dicom(file) and (file.suffix or not is_http(file.url)):
                unsorted[file.url] = file
            elif file.suffix == ".mrxs":
                slides.append(file.standing_for([file, *self._files_in(file.address[:-5])]))
            elif file.suffix in HAMAMATSU_INDEXES:
                beside = self._files_in(file.address.rpartition("/")[0])
                slides.append(
                    file.standing_for([f for f in beside if f.url.startswith(file.url[:-4])] or [file])
                )
            else:
                slides.append(file)
        return slides + self._series(unsorted, named) if unsorted else slides

    def _series(self, wanted: Mapping[str, SlideFile], named: Set[str]) -> list[SlideFile]:
        """The DICOM series of these files, and those of them that are TIFFs without an extension."""
        folders = {file.address.rpartition("/")[0] for file in wanted.values() if not is_http(file.url)}
        beside = {file.url: file for files in in_parallel(self._siblings, list(folders)) for file in files}
        slides, others = group_series(list({**beside, **wanted}.values()), self._options)
        self.passed_over |= {
            file.url: file.suffix or "without extension" for file in others if file.url in wanted
        }
        kept = [slide for slide in slides if any(file.url in wanted for file in slide.members or [slide])]
        return kept + [file for file in others if file.url in named]

    def _siblings(self, folder: str) -> list[SlideFile]:
        try:
            files = self._files_in(folder)
        except StorageError as error:
            if not is_denied(error):  # Reading may be allowed where listing is not.
                raise
            return []
        return [f for f in files if _may_be_dicom(f) and f.stamp and not is_litter(f.url.rpartition("/")[2])]

    def _files_in(self, folder: str) -> list[SlideFile]:
        if (url := public_url(folder)) not in self._folders:
            self._folders[url] = list_files(folder, self._options, 1)
        return self._folders[url]

    def _listed(self, folder: str, depth: int | None = None) -> list[SlideFile]:
        listed, by_folder = list_files(folder, self._options, depth), defaultdict(list)
        for file in listed:
            by_folder[file.url.rpartition("/")[0]].append(file)
        self._folders.update(by_folder)
        return listed

    def _kept(self, sorted_files: Iterable[tuple[SlideFile, str]]) -> list[SlideFile]:
        kept = []
        for file, why in sorted_files:
            if why:
                self.passed_over[file.url] = why
            else:
                kept.append(file)
        return kept

    def _under(self, folder: str) -> list[SlideFile]:
        return self._kept(sort_listing(self._listed(folder), public_url(folder).rstrip("/"), self._suffixes))

    def _matching(self, pattern: str) -> list[SlideFile]:
        """The slides that a glob matches, and those in the folders that it matches."""
        from fsspec.utils import glob_translate

        folder = re.split(r"[*?]", pattern)[0].rpartition("/")[0] or "/"
        try:
            if "[" in folder:
                stat_file(
                    folder, self._options
                )  # Brackets in the name of a folder that exists are no pattern.
        except NotFoundError:
            folder = _WILDCARD.split(pattern)[0].rpartition("/")[0] or "/"
        tail = re.sub(r"\*{3,}", "**", re.sub(r"(?<=[^/*])\*+", "*", pattern[len(folder) :].strip("/")))
        matches = re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", tail))).match
        names_files = suffix_of(tail) in self._suffixes - {".zarr"} and "**" not in tail
        listed = self._listed(folder, tail.count("/") + 1 if names_files else None)

        def is_matched(file: SlideFile) -> bool:
            steps = file.address[len(folder) :].strip("/").split("/")
            return any(matches("/".join(steps[:count])) for count in range(len(steps), 0, -1))

        if not any(map(is_matched, listed)):
            raise NotFoundError(f"nothing matches {public_url(pattern)}")
        sorted_files = sort_listing(listed, public_url(folder).rstrip("/"), self._suffixes)
        return self._kept((file, why) for file, why in sorted_files if is_matched(file))

    def _of_rows(self, addresses: Sequence[str]) -> list[SlideFile]:
        """A row that cannot be reached is kept, without a stamp, so that it fails alone when it is opened."""
        remote = [address for address in addresses if "://" in address]
        known: dict[str, SlideFile] = {}
        for folder, rows in Counter(row.rpartition("/")[0] for row in remote if not is_http(row)).items():
            if rows >= _ROWS_WORTH_A_LISTING:
                with suppress(StorageError):  # Each row is then asked for by itself.
                    known |= {file.address: file for file in self._files_in(folder)}
        asked = {address: [known[address]] for address in remote if address in known}
        remote = [address for address in remote if address not in known]
        asked |= zip(remote, in_parallel(self._of_row, remote), strict=True)
        return [file for row in addresses for file in asked.get(row) or self._of_row(row)]

    def _of_row(self, address: str) -> list[SlideFile]:
        lost = [SlideFile.unreachable(address.removesuffix("/*"))]
        is_pattern = "*" in address and not is_http(address)
        try:
            if not is_pattern and (file := stat_file(address, self._options)):
                return [file]
        except FatalStorageError:
            raise
        except StorageError, NotFoundError, InputError:
            return lost
        try:
            return (self._matching(address) if is_pattern else self._under(address)) or lost
        except NotFoundError, InputError:
            return lost
        except StorageError as error:
            if is_denied(error):
                return lost
            raise


def _may_be_dicom(file: SlideFile) -> bool:
    return file.suffix in DICOMS or lacks_suffix(file)
