"""From what a user names (files, folders, globs and tables) to the slides."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urljoin

from wsidask.errors import FatalStorageError, InputError, NotFoundError, StorageError
from wsidask.progress import log, some
from wsidask.slides.files import SlideFile, is_litter, list_files, stat_file, suffix_of
from wsidask.slides.series import group_series
from wsidask.storage import Location, StorageOptions, absolute, is_http, public_url

OPENSLIDE_SUFFIXES = {
    ".mrxs": "MIRAX",
    ".vms": "Hamamatsu VMS",
    ".vmu": "Hamamatsu VMU",
    ".svslide": "Sakura",
    ".czi": "Zeiss CZI",
    ".bif": "Ventana BIF",
}
_PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".webp"}
_TIFFS = {".svs", ".tif", ".tiff", ".ndpi", ".scn", ".btf", ".tf2", ".tf8", ".qptiff"}
_HAMAMATSU_INDEXES = {".vms", ".vmu"}
_DICOMS = {".dcm", ".dicom"}
SLIDE_SUFFIXES = frozenset({*_PICTURES, *_TIFFS, *_DICOMS, *OPENSLIDE_SUFFIXES, ".isyntax"})

_SIDECAR = re.compile(
    r"(?i)(?:^|[-_. ])(?:label|macro|thumb|thumbnail|overview|preview)(?:[-_ ]?(?:image|img))?$"
)
_ZARR_MARKS = ("/zarr.json", "/.zgroup", "/.zarray")
_URL_COLUMNS = (
    "url",
    "uri",
    "slide_url",
    "path",
    "slide_path",
    "file_path",
    "filepath",
    "wsi",
    "file",
    "filename",
)
_ROWS_WORTH_A_LISTING = 100


def discover(
    sources: Iterable[Location], options: StorageOptions | None = None, suffixes: Set[str] = SLIDE_SUFFIXES
) -> list[SlideFile]:
    """Every slide that the sources name, once each, sorted by URL."""
    found: dict[str, SlideFile] = {}
    for source in sources:
        slides = _slides_of(absolute(source), options, suffixes)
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
    sidecars = sorted(url for url, file in found.items() if _is_sidecar(file))
    if 0 < len(sidecars) < len(found):  # A shell's glob or a table names them with the slides.
        log.warning("left out as labels or thumbnails: %s", some(sidecars))
        found = {url: file for url, file in found.items() if not _is_sidecar(file)}
    return [found[url] for url in sorted(found)]


def stat(location: Location, options: StorageOptions | None = None) -> SlideFile:
    """The slide that one file is, or belongs to."""
    file = stat_file(absolute(location), options)
    if file is None:
        raise InputError(f"{public_url(location)} is a folder, not a slide")
    return _completed([file], options)[0]


def _slides_of(address: str, options: StorageOptions | None, suffixes: Set[str]) -> list[SlideFile]:
    try:
        file = stat_file(address, options)
    except NotFoundError:
        if is_http(address) or not re.search(r"[*?[]", address):
            raise
        return _matching(address, options, suffixes)
    if file is None:
        listed = list_files(address, options)
        return _completed(_slide_files(listed, address, suffixes), options, listed)
    if file.suffix in suffixes or (is_http(address) and not file.suffix):
        return _completed([file], options)
    from wsidask.tables import TABLE_SUFFIXES

    if file.url.lower().endswith(TABLE_SUFFIXES):
        return _completed(_stat_all(_rows(address, options, suffixes), options, suffixes), options)
    kind = "a slide" if suffixes == SLIDE_SUFFIXES else f"a {min(suffixes)} file"
    raise InputError(f"{file.url} is not {kind}, a folder or a table of slides")


def _matching(pattern: str, options: StorageOptions | None, suffixes: Set[str]) -> list[SlideFile]:
    """The slides that a glob matches, and those in the folders that it matches."""
    from fsspec.utils import glob_translate

    folder = re.split(r"[*?]", pattern)[0].rpartition("/")[0] or "/"
    try:
        stat_file(folder, options)  # Brackets in the name of a folder that exists are no pattern.
    except NotFoundError:
        folder = re.split(r"[*?[]", pattern)[0].rpartition("/")[0] or "/"
    tail = re.sub(r"\*{3,}", "**", re.sub(r"(?<=[^/*])\*+", "*", pattern[len(folder) :].strip("/")))
    matches = re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", tail))).match
    names_files = suffix_of(tail) in suffixes and "**" not in tail
    listed = list_files(folder, options, tail.count("/") + 1 if names_files else None)

    def is_matched(file: SlideFile) -> bool:
        steps = file.address[len(folder) :].strip("/").split("/")
        return any(matches("/".join(steps[:count])) for count in range(len(steps), 0, -1))

    if not any(map(is_matched, listed)):
        raise NotFoundError(f"nothing matches {public_url(pattern)}")
    return _completed([file for file in _slide_files(listed, folder, suffixes) if is_matched(file)], options)


def _slide_files(listed: Sequence[SlideFile], folder: str, suffixes: Set[str]) -> list[SlideFile]:
    """The files of a listing that are slides, rather than litter, sidecars or the insides of something."""
    root = public_url(folder).rstrip("/")
    closed = {file.url.rpartition("/")[0] for file in listed if file.url.endswith(_ZARR_MARKS)}
    closed |= {file.url[:-5] for file in listed if file.url[-5:].lower() == ".mrxs"}
    vms = tuple(file.url[:-4] for file in listed if file.url[-4:].lower() in _HAMAMATSU_INDEXES)
    is_open = {root: True}

    def is_searched(parent: str) -> bool:
        if parent not in is_open:
            above, _, name = parent.rpartition("/")
            is_open[parent] = not above or (
                parent not in closed and not is_litter(name) and is_searched(above)
            )
        return is_open[parent]

    slides = []
    for file in listed:
        parent, _, name = file.url.rpartition("/")
        if (suffix := "." + name.rpartition(".")[2].lower()) not in suffixes or is_litter(name):
            continue
        if (
            is_searched(parent)
            and not _is_sidecar(file)
            and not (suffix == ".jpg" and file.url.startswith(vms))
        ):
            slides.append(file)
    return slides


def _is_sidecar(file: SlideFile) -> bool:
    stem, _, extension = file.url.rpartition("/")[2].rpartition(".")
    suffix = "." + extension.lower()
    is_picture = suffix in _PICTURES or (suffix in (".tif", ".tiff") and file.size < 32 << 20)
    return is_picture and bool(_SIDECAR.search(stem))


def _completed(
    files: Sequence[SlideFile], options: StorageOptions | None, listed: Sequence[SlideFile] | None = None
) -> list[SlideFile]:
    """Join each file with the others of its slide. `listed` holds them all, if the folder has been listed."""
    by_folder: dict[str, list[SlideFile]] = defaultdict(list)
    for file in listed or ():
        by_folder[file.url.rpartition("/")[0]].append(file)

    def files_in(folder: str) -> list[SlideFile]:
        return list_files(folder, options, 1) if listed is None else by_folder[public_url(folder)]

    slides, instances = [], {}
    for file in files:
        if file.stamp and file.suffix in _DICOMS:
            instances[file.url] = file
        elif file.stamp and file.suffix == ".mrxs":
            slides.append(file.standing_for([file, *files_in(file.address[:-5])]))
        elif file.stamp and file.suffix in _HAMAMATSU_INDEXES:
            beside = files_in(file.address.rpartition("/")[0])
            slides.append(file.standing_for([f for f in beside if f.url.startswith(file.url[:-4])] or [file]))
        else:
            slides.append(file)
    if instances:
        named = set(instances)
        for folder in {
            file.address.rpartition("/")[0] for file in instances.values() if not is_http(file.url)
        }:
            with suppress(StorageError):  # Reading may be allowed where listing is not.
                siblings = [file for file in files_in(folder) if not is_litter(posixpath.basename(file.url))]
                instances |= {file.url: file for file in siblings if file.suffix in _DICOMS and file.stamp}
        for series in group_series(list(instances.values()), options):
            if any(file.url in named for file in series):
                slides.append(max(series, key=lambda file: (file.size, file.url)).standing_for(series))
    return slides


def _rows(table: str, options: StorageOptions | None, suffixes: Set[str]) -> list[str]:
    """The addresses in a table's column of slides. Its first row may be a slide rather than a header."""
    from wsidask.tables import read_table

    frame = read_table(table, options)
    columns = [[str(cell).strip() for cell in [name, *frame[name].fillna("")]] for name in frame.columns]

    def is_address(cell: str) -> bool:
        return "://" in cell or suffix_of(cell) in suffixes

    def merit(column: list[str]) -> tuple[bool, bool, bool, bool, int]:
        cells = [cell for cell in column[1:] if cell] or column
        mostly = 2 * sum(map(is_address, cells)) >= len(cells)
        named = re.sub(r"\W", "_", column[0].lower()) in _URL_COLUMNS
        labels = _is_sidecar(SlideFile.unreachable(cells[0]))
        return mostly, not labels, "/" in cells[0], named, sum(map(is_address, cells))

    column = max(columns, key=merit, default=[""])
    if not any(map(is_address, column)):
        raise InputError(f"{public_url(table)} has no column of slide URLs or paths")
    cells = [cell for cell in column[0 if is_address(column[0]) else 1 :] if cell]
    return list(dict.fromkeys(_resolved(cell, table) for cell in cells))


def _resolved(cell: str, table: str) -> str:
    if "://" in cell or cell.startswith(("/", "~")):
        return absolute(cell)
    if is_http(table):
        return urljoin(table, cell)
    scheme, mark, path = table.rpartition("://")
    return scheme + mark + posixpath.normpath(posixpath.join(posixpath.dirname(path), cell))


def _stat_all(
    addresses: Sequence[str], options: StorageOptions | None, suffixes: Set[str]
) -> list[SlideFile]:
    """A row that cannot be reached is kept, without a stamp, so that it fails alone when it is opened."""
    by_folder = defaultdict(list)
    for address in addresses:
        if "://" in address and not is_http(address):
            by_folder[address.rpartition("/")[0]].append(address)
    known: dict[str, SlideFile] = {}
    for folder, rows in by_folder.items():
        if len(rows) >= _ROWS_WORTH_A_LISTING:
            with suppress(StorageError):
                known |= {file.address: file for file in list_files(folder, options, 1)}

    def stat_row(address: str) -> list[SlideFile]:
        try:
            file = known.get(address) or stat_file(address, options)
            return [file] if file else _slide_files(list_files(address, options), address, suffixes)
        except FatalStorageError:
            raise
        except StorageError, NotFoundError, InputError:
            return [SlideFile.unreachable(address)]

    remote = [address for address in addresses if "://" in address and address not in known]
    pool = ThreadPoolExecutor(32)
    try:
        asked = dict(zip(remote, pool.map(stat_row, remote), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    return [file for row in addresses for file in (asked[row] if row in asked else stat_row(row))]
