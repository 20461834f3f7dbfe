"""Code matrices in, ranked windows out. No I/O."""

from wsidask.search.engine import search
from wsidask.search.proposals import choose_route
from wsidask.search.request import DISTANCES, MAX_K, MAX_QUERY_TILES, ROUTES, Found, Request
from wsidask.search.shard import SHARD_TILES, Part, Shard, pack
from wsidask.search.top import merge
from wsidask.search.whole import distance_map

__all__ = [
    "DISTANCES",
    "MAX_K",
    "MAX_QUERY_TILES",
    "ROUTES",
    "SHARD_TILES",
    "Found",
    "Part",
    "Request",
    "Shard",
    "choose_route",
    "distance_map",
    "merge",
    "pack",
    "search",
]
