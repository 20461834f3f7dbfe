"""Code matrices in, ranked windows out. No I/O."""

from wsidask.search.caps import capped
from wsidask.search.engine import search
from wsidask.search.proposals import choose_route
from wsidask.search.request import DISTANCES, MAX_K, MAX_QUERY_TILES, ROUTES, Cap, Found, Place, Request
from wsidask.search.shapes import outline
from wsidask.search.shard import SHARD_TILES, Part, Shard, pack
from wsidask.search.top import merge
from wsidask.search.whole import distance_map

__all__ = [
    "DISTANCES",
    "MAX_K",
    "MAX_QUERY_TILES",
    "ROUTES",
    "SHARD_TILES",
    "Cap",
    "Found",
    "Part",
    "Place",
    "Request",
    "Shard",
    "capped",
    "choose_route",
    "distance_map",
    "merge",
    "outline",
    "pack",
    "search",
]
