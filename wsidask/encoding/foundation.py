"""Any timm or Hugging Face vision model as an encoder. PyTorch is imported when the model is first run."""

import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from wsidask.encoding import weights
from wsidask.encoding.cards import find_card
from wsidask.encoding.encoder import Encoder, Features, Tiles
from wsidask.errors import InputError
from wsidask.recipe import Recipe

if TYPE_CHECKING:
    from wsidask.encoding.networks import Network

_loading = threading.Lock()
_loaded: dict[tuple[str, str | None], Network] = {}


class Foundation(Encoder):
    slow = True

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        _require_extra(recipe.encoder)
        return weights.pin(recipe.encoder)

    def features(self, tiles: Tiles) -> Features:
        return self._network()(tiles)

    def _network(self) -> Network:
        """This process's one copy of the model."""
        name = self.recipe.encoder
        key = name, self.settings.get("weights_sha256")
        with _loading:
            if key not in _loaded:
                _require_extra(name)
                folder = weights.find(name, self.settings)
                from wsidask.encoding.networks import Network

                _loaded[key] = Network(folder, find_card(name))
            return _loaded[key]


def _require_extra(name: str) -> None:
    if missing := [package for package in ("torch", "timm", "transformers") if not find_spec(package)]:
        raise InputError(f"the encoder {name!r} needs {', '.join(missing)}; install wsidask's `models` extra")
