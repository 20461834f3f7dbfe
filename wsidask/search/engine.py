"""Search over shards, by whichever route the request names."""

from collections.abc import Sequence

from wsidask.search.index import IndexSearch
from wsidask.search.request import Found, Request
from wsidask.search.scan import Scan
from wsidask.search.shard import Part
from wsidask.search.team import Team
from wsidask.search.top import Patients, Top
from wsidask.search.whole import WholeSlideSearch


def search(parts: Sequence[Part], request: Request, patients: Patients, threads: int) -> Found:
    """The best hits in these parts. `patients` is indexed by slide number; a negative patient is unknown."""
    top = Top(request, patients)
    route = WholeSlideSearch if request.whole else IndexSearch if request.route == "index" else Scan
    route(request, top, Team(threads)).search(parts)
    return top.found()
