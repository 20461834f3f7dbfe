"""Slide ids: how they are given, and how a typed name finds its slide."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from wsidask.catalogue.entry import Entry
from wsidask.errors import InputError, NotFoundError
from wsidask.storage import redact


def assign_ids(urls: Iterable[str], entries: Collection[Entry]) -> dict[str, str]:
    """Each URL's id: the one it has, or else the shortest ending that no other slide's URL shares."""
    ids = {entry.url: entry.slide_id for entry in entries}
    urls = list(urls)
    unnamed, rivals = [url for url in urls if url not in ids], {*ids, *urls}
    taken = {entry.slide_id for entry in entries}
    depth = 0
    while unnamed:
        depth += 1
        endings = Counter(_ending(url, depth) for url in rivals)
        for url in unnamed:
            name = _ending(url, depth)
            if name == url and name in taken:
                name = f"{url}~{depth}"
            if endings[name] <= 1 and name not in taken:
                ids[url] = name
                taken.add(name)
        unnamed = [url for url in unnamed if url not in ids]
    return {url: ids[url] for url in urls}


def guess(name: str, entries: Iterable[Entry]) -> Entry:
    """The one slide that a name could mean: an ending of its URL or its file's stem, in any letter case."""
    typed = name.casefold()
    found = [
        entry
        for entry in entries
        if typed in (url := f"/{entry.url or entry.slide_id}".casefold())
        and (url.endswith(f"/{typed}") or PurePosixPath(url).stem == typed)
    ]
    if not found:
        raise NotFoundError(f"the archive has no slide {redact(name)!r}; `wsidask slides` lists them")
    if len(found) > 1:
        raise InputError(f"{name!r} could be any of {', '.join(entry.slide_id for entry in found[:5])}")
    return found[0]


def _ending(url: str, depth: int) -> str:
    return "/".join(url.split("/")[-depth:])
