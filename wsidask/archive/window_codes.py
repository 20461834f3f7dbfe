"""The codes of some windows, read wherever their shards are held."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from wsidask.archive.matrices import only
from wsidask.archive.version import Version
from wsidask.concepts.shard_work import cut_windows
from wsidask.matrix import CodeMatrix, Window
from wsidask.search import Found


def window_codes(source: Version, found: Found) -> list[CodeMatrix]:
    """The codes of each hit's window."""
    places = found.hits[["slide", "row", "column", "rows", "columns"]].tolist()
    return read_windows(source, [(number, Window(*sides)) for number, *sides in places])


def read_windows(source: Version, places: Sequence[tuple[int, Window]]) -> list[CodeMatrix]:
    """The codes of each window, which is given with its slide's number."""
    wanted = defaultdict(list)
    for number, window in places:
        wanted[number].append(window)
    shares = source.over_shards(partial(cut_windows, dict(wanted)), only(source, wanted)) if places else []
    codes = {place: matrix for share in shares for place, matrix in share.items()}
    return [codes[place] for place in places]
