"""Slide ids: how they are given, and how a typed name finds its slides."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from operator import attrgetter

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.storage import Location, public_url, redact

type _Index = dict[str, list[str]]
"""Slide ids by a name of theirs."""


def assign_ids(
    urls: Iterable[str], entries: Collection[Entry], names: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Each file's id: the one it has, or else the shortest ending that no other slide's URL shares.

    `names` stand in for the file names of some URLs.
    """
    ids = {entry.url: entry.file_id for entry in entries}
    urls = list(urls)
    paths = {url: url for url in (*ids, *urls)}
    paths |= {url: f"{url.rpartition('/')[0]}/{name}" for url, name in (names or {}).items()}
    unnamed = [url for url in urls if url not in ids]
    taken = taken_ids(entries)
    depth = 0
    while unnamed:
        depth += 1
        endings = Counter(_ending(path, depth) for path in paths.values())
        for url in unnamed:
            name = _ending(paths[url], depth)
            if whole := name == paths[url]:
                name = f"{name}~{depth}" if name in taken else name
            if (whole or endings[name] <= 1) and name not in taken:
                ids[url] = name
                taken.add(name)
        unnamed = [url for url in unnamed if url not in ids]
    return {url: ids[url] for url in urls}


def taken_ids(entries: Iterable[Entry]) -> set[str]:
    return {name for entry in entries for name in (entry.slide_id, entry.file_id)}


def scene_id(file_id: str, scene: int) -> str:
    """The id of one scene of a file that has several. People count them from 1."""
    return f"{file_id}#{scene + 1}"


def ends(url: str, name: str) -> bool:
    """Whether a name is the end of a URL, in whole folders."""
    return f"/{url}".endswith(f"/{name}")


class Names:
    """The one resolver of names. After one pass over the catalogue, a name costs a look-up."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._by_ending: dict[int, _Index] = {}

    def exact(self, name: Location) -> list[Entry]:
        """The slide with this id, or the scenes of the file with this id or URL. A path is never an id."""
        if isinstance(name, str):
            entry = self._entries.get(name)
            if found := [entry] if entry and entry.scenes < 2 else self._scenes(self._by_scene_name, name):
                return found
        return self._scenes(self._by_url, public_url(name))

    def find(self, name: Location) -> list[Entry]:
        """As `exact`, or else the one file that has this ending or this stem, in any letter case."""
        if found := self.exact(name):
            return found
        typed = str(name).casefold()
        if not (found := self._scenes(self._endings(typed.count("/") + 1), typed)):
            raise NotFoundError(
                f"the archive has no slide {redact(str(name))!r}; `wsidask slides` lists them"
            )
        if len({entry.url or entry.slide_id for entry in found}) > 1:
            ids = sorted(entry.slide_id for entry in found)[:5]
            raise InputError(f"{str(name)!r} could be any of {', '.join(ids)}")
        return found

    def surely(self, name: Location) -> list[Entry]:
        """As `find`, but a slide that needed a folder to tell it from another is not guessed without one."""
        found = self.find(name)
        if "/" in found[0].slide_id and "/" not in str(name) and not self.exact(name):
            raise InputError(f"no slide has the id {str(name)!r}; if {found[0].file_id} is meant, write that")
        return found

    def _scenes(self, index: _Index, name: str) -> list[Entry]:
        return sorted(map(self._entries.__getitem__, index.get(name, ())), key=attrgetter("scene"))

    @cached_property
    def _by_scene_name(self) -> _Index:
        return self._index(lambda e: (e.file_id, scene_id(e.file_id, e.scene)) if e.scenes > 1 else ())

    @cached_property
    def _by_url(self) -> _Index:
        return self._index(lambda entry: filter(None, (entry.url, entry.slide_url)))

    def _endings(self, depth: int) -> _Index:
        def endings(entry: Entry) -> set[str]:
            urls = filter(None, (entry.url or entry.slide_id, entry.slide_url))
            names = {_ending(url, depth).casefold() for url in urls}
            return names | ({name.rpartition(".")[0] or name for name in names} if depth == 1 else set())

        if depth not in self._by_ending:
            self._by_ending[depth] = self._index(endings)
        return self._by_ending[depth]

    def _index(self, names_of: Callable[[Entry], Iterable[str]]) -> _Index:
        index = defaultdict(list)
        for slide_id, entry in zip(self._entries, self._entries.values(), strict=True):
            for name in names_of(entry):
                index[name].append(slide_id)
        return index


def _ending(url: str, depth: int) -> str:
    return "/".join(url.split("/")[-depth:])
