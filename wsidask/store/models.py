"""Fitted models, and the kept features that a refit hashes again."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import InputError
from wsidask.reference import Ref
from wsidask.store.bundles import Bundle, write_bundle
from wsidask.store.manifest import Fit, Manifest
from wsidask.store.nodes import new_path
from wsidask.store.objects import Objects

if TYPE_CHECKING:
    from wsidask.encoding import Model


def write_model(objects: Objects, version: int, model: Model, slides: int) -> Fit:
    ref = write_bundle(objects, new_path("models", version), model.arrays)
    return Fit(ref.path, ref.checksum, dict(model.settings), slides)


def read_model(objects: Objects, manifest: Manifest, scale: int = 0) -> Model:
    from wsidask.encoding import Model

    if manifest.recipe is None or manifest.fit is None:
        raise InputError(f"{objects.url} has no encoder, because it holds no codes made from pixels")
    fit = manifest.fits[scale]
    return Model(manifest.recipe.at(scale), fit.settings, Bundle(objects, fit).read_all())


def write_features(
    objects: Objects, version: int, tissue: NDArray[np.bool_], features: NDArray[np.float32]
) -> Ref:
    """Keep one slide's features: a row a tissue cell, in row-major order, as float16 if that is exact."""
    with np.errstate(over="ignore"):
        half = features.astype(np.float16)
    kept = half if np.array_equal(half, features) else features
    return write_bundle(objects, new_path("features", version), {"tissue": tissue, "features": kept})


def read_features(objects: Objects, ref: Ref) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    bundle = Bundle(objects, ref)
    return bundle.read("tissue"), bundle.read("features").astype(np.float32)
