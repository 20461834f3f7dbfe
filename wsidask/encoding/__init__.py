"""Tiles to codes: encoders, hashers and the fitted model."""

from wsidask.encoding.encoder import Encoder
from wsidask.encoding.kovalev import cooccurrence, histogram, reduce_colours
from wsidask.encoding.model import HASHERS, Model
from wsidask.encoding.registry import recipe_defaults

__all__ = ["HASHERS", "Encoder", "Model", "cooccurrence", "histogram", "recipe_defaults", "reduce_colours"]
