"""The fitted model: an encoder and a hash, as a store records them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from wsidask.encoding.autoencoders import ba, bfa
from wsidask.encoding.contrastive import contrastive
from wsidask.encoding.encoder import Arrays, Encoder, Features, Tiles
from wsidask.encoding.fitted_hash import Hash
from wsidask.encoding.ksh import ksh
from wsidask.encoding.linear_hashers import TrainingSet, itq, lsh, tpca
from wsidask.encoding.registry import find_encoder
from wsidask.encoding.typicality import Typicality
from wsidask.errors import InputError, StoreError
from wsidask.recipe import Recipe

HASHERS: dict[str, Callable[[TrainingSet, int], Hash]] = {
    hasher.__name__: hasher for hasher in (contrastive, itq, lsh, tpca, bfa, ba, ksh)
}
MOST_SAMPLED = 16_384


@dataclass(frozen=True, eq=False)
class Model:
    """Tiles to features to codes. Fitting returns a new model, and any thread may use one."""

    recipe: Recipe
    settings: dict[str, str]
    arrays: dict[str, NDArray[Any]]

    @classmethod
    def create(cls, recipe: Recipe) -> Self:
        """An unfitted model, with the encoder's version and weights pinned."""
        _hasher(recipe)
        encoder = find_encoder(recipe.encoder)
        pinned = {"encoder_version": encoder.version, "whitening": str(encoder.whitening)}
        return cls(recipe, pinned | Encoder.pin(recipe) | encoder.pin(recipe), {})

    @property
    def input_px(self) -> int:
        """The side at which `features` and `observe` take tiles."""
        return int(self.settings["input_px"])

    @property
    def name(self) -> str:
        """What made the features: the model that imported files name, or else the encoder."""
        named = self.settings.get("features_of") or self.settings.get("card")
        return named or self.recipe.encoder

    @property
    def feature_length(self) -> int:
        """How many features of a tile the fitted hash takes."""
        return self._hash.dimensions

    def feature_lengths(self) -> tuple[int, ...]:
        """The lengths that the encoder's features can have."""
        return self._encoder.feature_lengths()

    @property
    def learns_from_tiles(self) -> bool:
        return self._encoder_class.learns_from_tiles

    @property
    def slow(self) -> bool:
        return self._encoder_class.slow

    @property
    def supervised(self) -> bool:
        return self.recipe.hasher == "ksh"

    def noting(self, settings: Mapping[str, str]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def observe(self, tiles: Tiles) -> Features:
        return self._encoder.observe(self._checked(tiles))

    def fit_encoder(self, observations: Features) -> Self:
        return replace(self, arrays=_prefixed("encoder_", self._encoder.learn(observations)))

    def features(self, tiles: Tiles) -> Features:
        """One row a tile, to float16's precision, so that features kept as float16 give the same codes."""
        features = np.asarray(self._encoder.features(self._checked(tiles)))
        if features.ndim != 2 or len(features) != len(tiles):
            raise InputError(f"the encoder {self.recipe.encoder!r} must return one row for each tile")
        if not (np.abs(features) <= np.finfo(np.float16).max).all():
            raise InputError(f"the encoder {self.recipe.encoder!r} gave NaN or a feature beyond ±65504")
        return features.astype(np.float16).astype(np.float32)

    def fit_hasher(self, features: ArrayLike, slides: ArrayLike, labels: ArrayLike | None = None) -> Self:
        """Fit the hash on rows of features, given each row's slide and, for `ksh`, its label or -1."""
        rows = _rows(features)
        if not rows.size:
            raise InputError("there are no features to fit the hash on")
        known = np.full(len(rows), -1) if labels is None else np.asarray(labels, np.int64)
        chosen = _evenly(np.asarray(slides), MOST_SAMPLED)
        whitening, slide_count = float(self.settings["whitening"]), len(np.unique(slides))
        training = TrainingSet(rows[chosen], known[chosen], whitening, slide_count)
        with threadpool_limits(1):
            fitted = _hasher(self.recipe)(training, self.recipe.bits)
            typicality = Typicality.fit(training.features, np.asarray(slides)[chosen])
        arrays = {name: array for name, array in fitted._asdict().items() if array is not None}
        encoder = _prefixed("encoder_", self._part("encoder_"))
        typical = _prefixed("typical_", typicality._asdict() if typicality else {})
        return replace(self, arrays=encoder | _prefixed("hash_", arrays) | typical)

    @cached_property
    def typicality(self) -> Typicality | None:
        """Statistics of the features that the hash was fitted on. A fit of store format 1 kept none."""
        arrays = self._part("typical_")
        return Typicality(**arrays) if arrays.keys() == set(Typicality._fields) else None

    def hash(self, features: ArrayLike) -> NDArray[np.uint64]:
        rows, fitted = _rows(features), self._hash
        if rows.shape[1] != fitted.dimensions:
            raise InputError(f"the hash takes {fitted.dimensions} features a tile, not {rows.shape[1]}")
        return fitted.codes(rows)

    def margins(self, features: ArrayLike) -> NDArray[np.float64]:
        """The codes before they are rounded to bits: positive where a bit is set."""
        return self._hash.margins(_rows(features))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.recipe, self.settings, self.arrays)

    @cached_property
    def _encoder_class(self) -> type[Encoder]:
        return find_encoder(self.recipe.encoder, was_folder="folder" in self.settings)

    @cached_property
    def _encoder(self) -> Encoder:
        stored, installed = self.settings.get("encoder_version"), self._encoder_class.version
        if stored != installed:
            raise StoreError(
                f"this store was made by version {stored} of the encoder {self.recipe.encoder!r}, and "
                f"version {installed} is installed; install the release that made it, or index a new store"
            )
        return self._encoder_class(self.recipe, self.settings, self._part("encoder_"))

    @cached_property
    def _hash(self) -> Hash:
        arrays = {name: np.array(a, np.float64, order="C") for name, a in self._part("hash_").items()}
        if not arrays:
            raise InputError("this model has no hash yet; call fit_hasher first")
        if set(arrays) not in (set(Hash._fields), set(Hash._fields[:3])) or not Hash(**arrays).consistent:
            raise StoreError("the store's hash is damaged: its arrays do not fit together")
        return Hash(**arrays)

    def _part(self, prefix: str) -> Arrays:
        return {name.removeprefix(prefix): a for name, a in self.arrays.items() if name.startswith(prefix)}

    def _checked(self, tiles: Tiles) -> Tiles:
        if tiles.dtype != np.uint8 or tiles.shape[1:] != (self.input_px, self.input_px, 3):
            raise InputError(
                f"tiles must be uint8 of shape (n, {self.input_px}, {self.input_px}, 3), "
                f"not {tiles.dtype} of shape {tiles.shape}"
            )
        return np.require(tiles, requirements=("C", "W"))


def _hasher(recipe: Recipe) -> Callable[[TrainingSet, int], Hash]:
    if recipe.hasher not in HASHERS:
        raise InputError(f"unknown hasher {recipe.hasher!r}; choose from {', '.join(HASHERS)}")
    return HASHERS[recipe.hasher]


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, NDArray[Any]]:
    return {prefix + name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _rows(features: ArrayLike) -> Features:
    rows = np.require(features, np.float32, ("C", "W"))
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise InputError("features must be a 2-D array of finite numbers, with one row a tile")
    return rows


def _evenly(slides: NDArray[np.int64], most: int) -> NDArray[np.intp]:
    """At most `most` rows, taken from the slides in turn."""
    shuffled = np.random.default_rng(0).permutation(len(slides))
    grouped = shuffled[np.argsort(slides[shuffled], kind="stable")]
    turns = np.arange(len(slides)) - np.searchsorted(slides[grouped], slides[grouped])
    return np.sort(grouped[np.argsort(turns, kind="stable")[:most]])
