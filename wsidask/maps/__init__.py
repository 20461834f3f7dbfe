"""Similarity maps after Kovalev et al.: where on one slide the tissue looks like a query or concept."""

from wsidask.maps.mapping import similarity_map
from wsidask.maps.result import SimilarityMap

__all__ = ["SimilarityMap", "similarity_map"]
