"""Tiles to codes: encoders, hashers and the fitted model."""

from wsidask.encoding.encoder import Encoder
from wsidask.encoding.model import Model

__all__ = ["Encoder", "Model"]
