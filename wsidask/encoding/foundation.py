"""Any timm or Hugging Face vision model as an encoder. PyTorch is imported when the model is first run."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec

from wsidask.encoding import weights
from wsidask.encoding.cards import TRAINED_MPP, Card, find_card
from wsidask.encoding.encoder import Encoder, Features, Tiles
from wsidask.errors import InputError
from wsidask.recipe import Recipe

PRECISION_VARIABLE = "WSIDASK_CPU_PRECISION"

_loading = threading.Lock()
_loaded: dict[tuple[str | None, ...], Callable[[Tiles], Features]] = {}


class Foundation(Encoder):
    slow = True

    @classmethod
    def defaults(cls, name: str) -> dict[str, float]:
        card = weights.card_for(name)
        return {"tile_px": card.tile_px, "tile_mpp": TRAINED_MPP} if card.tile_px else {}

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        _require_extra(recipe.encoder)
        if (precision := os.environ.get(PRECISION_VARIABLE) or "int8") not in ("int8", "float32"):
            raise InputError(f"{PRECISION_VARIABLE} must be int8 or float32, not {precision!r}")
        return weights.pin(recipe.encoder) | {"cpu_precision": precision}

    def features(self, tiles: Tiles) -> Features:
        features = self._network()(tiles)
        return features[:, : self._imported_length] if self._card.both_poolings else features

    def feature_lengths(self) -> tuple[int, ...]:
        card = self._card
        if card.token_length and "folder" not in self.settings:
            return card.feature_lengths
        (length,) = super().feature_lengths()
        other = length // 2 if card.pooling == "joined" else 2 * length
        return (length, other) if card.both_poolings else (length,)

    @property
    def _imported_length(self) -> int | None:
        return int(self.settings.get("feature_length", 0)) or None

    @cached_property
    def _card(self) -> Card:
        """Imported features of either published pooling are the start of the joined ones."""
        card = find_card(self.settings.get("card") or self.settings.get("folder") or self.recipe.encoder)
        return replace(card, pooling="joined") if card.both_poolings and self._imported_length else card

    def _network(self) -> Callable[[Tiles], Features]:
        """This process's one copy of the model."""
        card, precision = self._card, self.settings.get("cpu_precision", "float32")
        key = card.repository, card.pooling, precision, self.settings.get("weights_sha256")
        with _loading:
            if key not in _loaded:
                _require_extra(self.recipe.encoder)
                folder = weights.find(card, self.settings)
                from wsidask.encoding.networks import start

                _loaded[key] = start(folder, card, precision)
            return _loaded[key]


def _require_extra(name: str) -> None:
    if missing := [package for package in ("torch", "timm", "transformers") if not find_spec(package)]:
        raise InputError(f"the model {name!r} needs {', '.join(missing)}; install wsidask's `models` extra")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The hub's client reads it when first imported.
