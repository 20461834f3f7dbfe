"""The fitted model: an encoder and a hasher, as a store records them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wsidask.encoding.codes import pack, project
from wsidask.encoding.encoder import Encoder, Features, Tiles, find_encoder
from wsidask.errors import InputError, StoreError
from wsidask.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    settings: dict[str, str]
    arrays: dict[str, NDArray[Any]]

    @classmethod
    def create(cls, recipe: Recipe) -> Self:
        """An unfitted model, with the encoder's version and weights pinned."""
        if recipe.hasher != "itq":
            raise InputError(f"unknown hasher {recipe.hasher!r}; choose from itq")
        encoder = find_encoder(recipe.encoder)
        return cls(recipe, {"encoder_version": encoder.version, **encoder.pin(recipe)}, {})

    @property
    def input_px(self) -> int:
        return int(self.settings["input_px"])

    @property
    def learns_from_tiles(self) -> bool:
        return self._encoder.learns_from_tiles

    @property
    def supervised(self) -> bool:
        return self.recipe.hasher == "ksh"

    def observe(self, tiles: Tiles) -> Features:
        return self._encoder.observe(tiles)

    def fit_encoder(self, observations: Features) -> Self:
        return replace(self, arrays=dict(self._encoder.learn(observations)))

    def features(self, tiles: Tiles) -> Features:
        return self._encoder.features(tiles).astype(np.float16).astype(np.float32)

    def fit_hasher(
        self, features: Features, slides: NDArray[np.int64], labels: NDArray[np.int64] | None = None
    ) -> Self:
        centre = features.mean(0, dtype=np.float64)
        scale = 1 / (features.std(0, dtype=np.float64) + 1e-3)
        centred = (features - centre) * scale
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : self.recipe.bits]
        points = centred @ axes
        rotation = np.random.default_rng(0).normal(size=(axes.shape[1], self.recipe.bits))
        for _ in range(30):
            left, _, right = np.linalg.svd(points.T @ np.sign(points @ rotation), full_matrices=False)
            rotation = left @ right
        fitted = {"centre": centre, "directions": scale[:, None] * axes @ rotation}
        return replace(self, arrays=self.arrays | fitted)

    def hash(self, features: Features) -> NDArray[np.uint64]:
        features = np.ascontiguousarray(features, np.float32)
        return pack(project(features, self.arrays["centre"], self.arrays["directions"]) > 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.recipe, self.settings, self.arrays)

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = find_encoder(self.recipe.encoder)
        if self.settings["encoder_version"] != encoder.version:
            raise StoreError(
                f"this store was made by version {self.settings['encoder_version']} of the encoder "
                f"{self.recipe.encoder!r}, and version {encoder.version} is installed"
            )
        return encoder(self.recipe, self.settings, self.arrays)
