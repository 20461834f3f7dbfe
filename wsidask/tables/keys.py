"""Which slides a cell of a table refers to."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from urllib.parse import unquote

from wsidask.storage import redact
from wsidask.tables.values import fold, words

FEATURE_SUFFIXES = (".h5", ".hdf5")
"""An imported file stands for the slide that has its stem."""
_BARCODE = re.compile(r"(?<![a-z0-9])TCGA-[a-z0-9]{2}-[a-z0-9]{4}(?![a-z0-9])", re.IGNORECASE)
_CAMELYON_PATIENT = r"(?<![a-z0-9])patient_\d{3}(?=_node_\d(?!\d))"
_PATIENT_IN_NAME = re.compile(f"{_BARCODE.pattern}|{_CAMELYON_PATIENT}", re.IGNORECASE)
_SLIDE_COLUMN = re.compile(r"(slide|wsi|image|file|svs)+(id|name|path|url|uri|barcode)?|path|url|uri")
# Best first: a patient may have several cases, and the GDC's own case_id is a UUID, not the barcode.
_PATIENT_COLUMNS = [
    re.compile(pattern)
    for pattern in (
        r"(bcr)?(patient|pat|subject|participant|donor)(id|barcode|no|nr|number|code)?|mrn",
        r"cases?submitterid",
        r"case(id|barcode|no|nr|number)?|casescaseid",
    )
]
_ABSOLUTE = re.compile(r"/|\w+:/")
_EXACT = 1000


def barcode_patient(name: str) -> str | None:
    """The last patient that a slide's name holds: TCGA-86-8055, or patient_017 in CAMELYON17's names."""
    found: str = next(reversed(_PATIENT_IN_NAME.findall(name)), "")
    return (found.upper() if _BARCODE.match(found) else found.lower()) or None


def feature_names(file_name: str) -> list[str]:
    stem, _, extension = file_name.rpartition(".")
    return [stem + suffix for suffix in FEATURE_SUFFIXES] if stem and not extension.isdigit() else []


def names_slides(column: str) -> bool:
    return bool(_SLIDE_COLUMN.fullmatch("".join(words(column))))


def names_key(column: str) -> bool:
    return names_slides(column) or names_patients(column)


def names_patients(column: str) -> bool:
    return patient_rank(column) >= 0


def patient_column_of(columns: Collection[str]) -> str | None:
    return min(filter(names_patients, columns), key=patient_rank, default=None)


@cache
def patient_rank(column: str) -> int:
    """How surely a column names the patient; lower is surer. Any other was chosen by the user."""
    name = "".join(words(column))
    return next((rank for rank, pattern in enumerate(_PATIENT_COLUMNS) if pattern.fullmatch(name)), -1)


@dataclass
class Links:
    """The cells of one column that fit each slide best, and the cells that fit several slides equally."""

    cells: dict[str, list[str]] = field(default_factory=dict)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    by_case: bool = False
    """Whether the cells name patients or cases, which may rightly have several rows."""

    def matched(self) -> set[str]:
        return {cell for cells in self.cells.values() for cell in cells} | self.ambiguous.keys()


class SlideNames:
    """Slides by every name that a table may know them by."""

    def __init__(self, slides: Mapping[str, str], contents: Mapping[str, str]) -> None:
        """A cell may stand for several slides at once if they have equal `contents`."""
        self._contents = contents
        self._exact = {url: slide_id for slide_id, url in slides.items() if url} | {s: s for s in slides}
        self._paths = {slide_id: _path(url or slide_id) for slide_id, url in slides.items()}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for slide_id, path in self._paths.items():
            for name in _spellings(path.rpartition("/")[2]):
                self._by_name[name].append(slide_id)
        self._by_tail: dict[str, dict[str | None, list[str]]] = {}

    def link_slides(self, cells: Iterable[str]) -> Links:
        """Link cells that each name one slide: by id, URL, trailing path, file name or stem.

        A folder's URL that ends in `/*` or `/`, as a DICOM series has, names the slides directly in it.
        """
        agreeing, moved, shared = [], [], {}
        for cell in cells:
            if cell.endswith(("/*", "/")) and (inside := self._by_folder.get(_path(cell.rstrip("*")))):
                agreeing += [(cell, [slide_id], 0) for slide_id in inside]
            elif cell in self._exact and len(namesakes := self._namesakes(cell)) > 1:
                shared[cell] = namesakes
            elif cell in self._exact:
                agreeing.append((cell, [self._exact[cell]], _EXACT if "/" in cell else 0))
            elif known := self._known(path := _path(cell)):
                slide_ids, depth, agrees = self._follow(known)
                if agrees:
                    agreeing.append((cell, slide_ids, depth))
                elif _ABSOLUTE.match(path) or known != path:
                    moved.append((cell, slide_ids, depth))
        # Other folders mean other slides, unless the whole table was written where the slides used to be.
        links = self._linked(agreeing if agreeing or shared else moved)
        for cell, (owner, *others) in shared.items():
            left = [slide_id for slide_id in (owner, *others) if slide_id not in links.cells]
            if left and left[0] != owner and self._paths[owner].endswith(f"/{fold(cell)}"):
                left.insert(0, owner)
            if self._differ(left):
                links.ambiguous[cell] = left
            else:
                links.cells |= {slide_id: [cell] for slide_id in left if slide_id not in links.cells}
        return links

    def _linked(self, fits: Iterable[tuple[str, list[str], int]]) -> Links:
        """Each slide gets the cells that share the most folders with it, and is then no rival for others."""
        links, depths = Links(), dict[str, int]()
        for cell, fitting, depth in sorted(fits, key=lambda fit: -fit[2]):
            slide_ids = [name for name in fitting if depths.get(name, -1) <= depth] or fitting
            if self._differ(slide_ids):
                links.ambiguous[cell] = slide_ids
                continue
            for slide_id in slide_ids:
                if depth > depths.get(slide_id, -1):
                    links.cells[slide_id], depths[slide_id] = [cell], depth
                elif depth == depths[slide_id]:
                    links.cells[slide_id].append(cell)
        return links

    def _differ(self, slide_ids: list[str]) -> bool:
        return len(slide_ids) > 1 and len({self._contents.get(name) or name for name in slide_ids}) > 1

    def _known(self, path: str) -> str | None:
        """The path, if a slide has its name; or else that of the features imported for such a slide."""
        folder, slash, name = path.rpartition("/")
        if name in self._by_name:
            return path
        return next((folder + slash + other for other in feature_names(name) if other in self._by_name), None)

    def _namesakes(self, slide_id: str) -> list[str]:
        """A slide whose id is a bare file name, then those that came to have that file name later."""
        name = fold(slide_id)
        others = (s for s in self._by_name.get(name, ()) if self._paths[s].endswith(f"/{name}"))
        return [self._exact[slide_id], *(other for other in others if fold(other) != name)]

    def link_groups(self, cells: Iterable[str]) -> Links:
        """Link cells that each cover several slides: the start of their names, or a folder of theirs."""
        spellings = defaultdict(list)
        for cell in cells:
            spellings[fold(cell)].append(cell)
        links = Links(by_case=True)
        for slide_id, (starts, folders) in self._groups.items():
            longest = next((start for start in starts if start in spellings), "")
            if found := [
                cell for key in dict.fromkeys([longest, *folders]) for cell in spellings.get(key, ())
            ]:
                links.cells[slide_id] = found
        return links

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        slides = defaultdict(list)
        for slide_id, path in self._paths.items():
            slides[path.rpartition("/")[0]].append(slide_id)
        return slides

    @cached_property
    def _groups(self) -> dict[str, tuple[list[str], list[str]]]:
        groups = {}
        for slide_id, path in self._paths.items():
            *folders, name = path.rsplit("/", 3)
            starts = [name[: end.end()] for end in re.finditer(r"[^\W_]+", name)][::-1]
            groups[slide_id] = starts + _BARCODE.findall(name), folders[-2:]
        return groups

    def _follow(self, path: str) -> tuple[list[str], int, bool]:
        """The slides that share the most trailing folders with a path, how many, and whether none differs."""
        *folders, tail = path.split("/")
        slide_ids = self._by_name[tail]
        folders = [folder for folder in reversed(folders) if folder not in ("", ".", "..")]
        for depth, folder in enumerate(folders):
            branches = self._branches(tail, slide_ids, depth)
            if folder not in branches:
                return branches.get(None, slide_ids), depth, None in branches
            slide_ids, tail = branches[folder], f"{folder}/{tail}"
        return slide_ids, len(folders), True

    def _branches(self, tail: str, slide_ids: list[str], depth: int) -> dict[str | None, list[str]]:
        if tail in self._by_tail:
            return self._by_tail[tail]
        branches: dict[str | None, list[str]] = {}
        for slide_id in slide_ids:
            parts = self._paths[slide_id].replace("//", "/").split("/")
            branches.setdefault(parts[-depth - 2] if depth + 2 <= len(parts) else None, []).append(slide_id)
        if len(slide_ids) > 1:
            self._by_tail[tail] = branches
        return branches


def _path(text: str) -> str:
    if text.startswith(("http://", "https://", "file://")):
        text = unquote(redact(text)).removeprefix("file://")
    return fold(text).replace("\\", "/").rstrip("/")


def _spellings(name: str) -> set[str]:
    """A file's name with and without its extension, and a TCGA name without its UUID."""
    stem, _, extension = name.rpartition(".")
    if not stem or extension.isdigit():
        return {name}
    return {name, stem, name.partition(".")[0] if name.startswith("tcga-") else stem.removesuffix(".ome")}
