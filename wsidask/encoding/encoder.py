"""What an encoder is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.recipe import Recipe

type Tiles = NDArray[np.uint8]
type Features = NDArray[np.float32]
type Matrix = NDArray[np.float64]
type Arrays = Mapping[str, NDArray[Any]]
type Settings = Mapping[str, str]


class Encoder:
    """Turns tiles into feature vectors. A subclass needs only `features`, which threads call at once."""

    version = "1"
    """Changes whenever the features do. A store made by another version is refused."""
    whitening = 0.0
    """How far ITQ evens out the principal components of these features: 0 not at all, 1 fully."""
    learns_from_tiles = False
    slow = False
    """Whether a tile takes so long that a small archive's fit should take fewer crops."""

    def __init__(self, recipe: Recipe, settings: Settings, arrays: Arrays) -> None:
        self.recipe, self.settings, self.arrays = recipe, settings, arrays

    @classmethod
    def defaults(cls, name: str) -> dict[str, float]:
        """The `tile_px` and `tile_mpp` that the encoder is meant for, if it is meant for any."""
        return {}

    @classmethod
    def pin(cls, recipe: Recipe) -> dict[str, str]:
        """The settings that a new store records. `input_px` is the side at which tiles are wanted."""
        return {"input_px": str(recipe.tile_px)}

    def features(self, tiles: Tiles) -> Features:
        """One row for each RGB tile, whatever else is in the batch."""
        raise NotImplementedError

    def feature_lengths(self) -> tuple[int, ...]:
        """The lengths that its features can have. A few models' are published in two."""
        side = int(self.settings["input_px"])
        return (np.shape(self.features(np.zeros((1, side, side, 3), np.uint8)))[1],)

    def observe(self, tiles: Tiles) -> Features:
        """The rows that `learn` needs from these tiles, if the encoder learns from tiles."""
        raise NotImplementedError

    def learn(self, observations: Features) -> Arrays:
        """The arrays that the encoder is built with from now on."""
        raise NotImplementedError


class Imported(Encoder):
    """Stands for features that were computed elsewhere."""

    def features(self, tiles: Tiles) -> Features:
        raise InputError(
            "this store holds imported features, so it cannot encode pixels; image queries need "
            "a store indexed with the --encoder that made those features"
        )


def halved(recipe: Recipe) -> dict[str, str]:
    """Ask for tiles at half their size, which is the quickest to read, unless under 96 px would remain."""
    return {"input_px": str(recipe.tile_px // 2 if recipe.tile_px >= 192 else recipe.tile_px)}
