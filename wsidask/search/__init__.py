"""Code matrices in, ranked windows out. No I/O."""

from wsidask.search.caps import capped
from wsidask.search.engine import search, search_parts
from wsidask.search.lists import LEAST_LISTED_TILES
from wsidask.search.request import DISTANCES, MAX_K, MAX_QUERY_TILES, ROUTES, Cap, Found, Place, Request
from wsidask.search.shapes import outline
from wsidask.search.shard import SHARD_TILES, Part, Shard, pack
from wsidask.search.whole import distance_map

__all__ = [
    "DISTANCES",
    "LEAST_LISTED_TILES",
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
    "distance_map",
    "outline",
    "pack",
    "search",
    "search_parts",
]
