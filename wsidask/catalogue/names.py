"""Slide ids: how they are given, and how a typed name finds its slides."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from operator import attrgetter

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.storage import Location, public_url, redact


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
        self._by_ending: dict[int, dict[str, list[Entry]]] = {}

    def exact(self, name: Location) -> list[Entry]:
        """The slide with this id, or the scenes of the file with this id or URL. A path is never an id."""
        if isinstance(name, str):
            entry = self._entries.get(name)
            if found := [entry] if entry and entry.scenes < 2 else self._by_scene_name.get(name):
                return found
        return self._by_url.get(public_url(name), [])

    def find(self, name: Location) -> list[Entry]:
        """As `exact`, or else the one file that has this ending or this stem, in any letter case."""
        if found := self.exact(name):
            return found
        typed = str(name).casefold()
        if not (found := self._endings(typed.count("/") + 1).get(typed, [])):
            raise NotFoundError(
                f"the archive has no slide {redact(str(name))!r}; `wsidask slides` lists them"
            )
        if len({entry.url or entry.slide_id for entry in found}) > 1:
            ids = sorted(entry.slide_id for entry in found)[:5]
            raise InputError(f"{str(name)!r} could be any of {', '.join(ids)}")
        return sorted(found, key=attrgetter("scene"))

    def surely(self, name: Location) -> list[Entry]:
        """As `find`, but a slide that needed a folder to tell it from another is not guessed without one."""
        found = self.find(name)
        if "/" in found[0].slide_id and "/" not in str(name) and not self.exact(name):
            raise InputError(f"no slide has the id {str(name)!r}; if {found[0].file_id} is meant, write that")
        return found

    @cached_property
    def _by_scene_name(self) -> dict[str, list[Entry]]:
        names = defaultdict(list)
        for entry in sorted((e for e in self._entries.values() if e.scenes > 1), key=attrgetter("scene")):
            names[entry.file_id].append(entry)
            names[scene_id(entry.file_id, entry.scene)].append(entry)
        return names

    @cached_property
    def _by_url(self) -> dict[str, list[Entry]]:
        urls = defaultdict(list)
        for entry in sorted(self._entries.values(), key=attrgetter("scene")):
            for url in filter(None, (entry.url, entry.slide_url)):
                urls[url].append(entry)
        return urls

    def _endings(self, depth: int) -> dict[str, list[Entry]]:
        if depth not in self._by_ending:
            endings = defaultdict(list)
            for entry in self._entries.values():
                urls = filter(None, (entry.url or entry.slide_id, entry.slide_url))
                names = {_ending(url, depth).casefold() for url in urls}
                for name in names | ({n.rpartition(".")[0] or n for n in names} if depth == 1 else set()):
                    endings[name].append(entry)
            self._by_ending[depth] = endings
        return self._by_ending[depth]


def _ending(url: str, depth: int) -> str:
    return "/".join(url.split("/")[-depth:])
