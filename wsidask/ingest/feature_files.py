"""Features that CLAM or TRIDENT saved in HDF5, read in place of a slide's pixels."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import NotFoundError, SlideError, SlideSetupError
from wsidask.ingest.fingerprints import file_facts
from wsidask.ingest.read import Cut, Facts, Grid, Reading, Resolution, Tiles
from wsidask.slides import SlideFile
from wsidask.storage import StorageOptions, locate, retrying

MOST_CELLS = 2**26
_LENGTH, _MAKER = "feature_length", "features_of"


def first_kind(files: Iterable[SlideFile], options: StorageOptions | None) -> dict[str, str]:
    """The length of the first readable file's features, and the model that it names: a new store's kind."""
    for file in files:
        with suppress(SlideError, NotFoundError):
            if (patches := Importing(file, Resolution(), options).load()).features.size:
                return patches.kind
    return {}


class _Patches(NamedTuple):
    corners: NDArray[np.float64]
    features: NDArray[np.float32]
    facts: dict[str, Any]
    kind: dict[str, str]


@dataclass(frozen=True)
class Importing(Reading):
    kind: Mapping[str, str] = field(default_factory=dict)
    """What the store holds. Distances to features of another kind would mean nothing."""

    def facts(self) -> Iterator[Facts]:
        yield {"scenes": 1}

    def tiles(self, cuts: list[Cut]) -> Iterator[Facts | Grid | Tiles]:
        yield file_facts(self.file, self.options) | {"scenes": 1}
        corners, features, facts, _ = self.load()
        cell_px = float(facts.get("patch_size_level0") or _spacing(corners) or cuts[0].recipe.tile_px)
        # Halves go up. Rounding them to even would put neighbours in one cell.
        snapped = np.floor(corners / cell_px + 0.5).astype(np.int64).clip(0)
        sides = np.array([facts.get("level0_width", 0), facts.get("level0_height", 0)], np.int64)
        width_px, height_px = np.maximum(sides, np.ceil((snapped.max(0, initial=0) + 1) * cell_px)).tolist()
        rows, columns = int(height_px / cell_px), int(width_px / cell_px)
        if rows * columns > MOST_CELLS:
            raise SlideError(f"its coordinates span {rows:,} x {columns:,} patches, past the limit")
        nearest_first = np.argsort(np.abs(corners - snapped * cell_px).sum(1), kind="stable")
        cells, kept = np.unique((snapped @ [1, columns])[nearest_first], return_index=True)
        yield {"width_px": int(width_px), "height_px": int(height_px), "mpp": self.resolution.given(None)}
        yield {"cell_px": cell_px}
        yield Grid(0, (rows, columns), len(cells))
        for start in range(0, len(cells), 1024):
            yield Tiles(0, cells[start : start + 1024], features[nearest_first[kept[start : start + 1024]]])

    def crops(self, cuts: list[Cut]) -> Iterator[Facts | Tiles]:
        features = self.load().features
        chosen = np.random.default_rng(len(features)).permutation(len(features))[: cuts[0].most_crops]
        yield Tiles(0, None, features[chosen])

    def load(self) -> _Patches:
        try:
            import h5py
        except ImportError:
            raise SlideSetupError("reading HDF5 needs the extra wsidask[features]") from None
        fs, path = locate(self.file.address, self.options)
        content = BytesIO(retrying(lambda: fs.cat_file(path), self.file.url))
        try:
            with h5py.File(content) as file:
                corners, features = (
                    np.asarray(file["coords"], float),
                    np.asarray(file["features"], np.float32),
                )
                facts, maker = dict(file["coords"].attrs), str(file["features"].attrs.get("encoder", ""))
        except OSError:
            raise SlideError("it is not an HDF5 file, or is cut short") from None
        except KeyError:
            raise SlideError("it lacks the datasets `coords` and `features`") from None
        if features.ndim != 2 or corners.shape != (len(features), 2):
            raise SlideError(
                f"`coords` has shape {corners.shape}, which does not fit `features` {features.shape}"
            )
        if not (np.isfinite(features).all() and np.isfinite(corners).all()):
            raise SlideError("it holds values that are not finite")
        kind = {_LENGTH: str(features.shape[1]), _MAKER: maker}
        for name, what in (_LENGTH, "of length"), (_MAKER, "made by"):
            if features.size and kind[name] and (wanted := self.kind.get(name)) and kind[name] != wanted:
                raise SlideError(f"its features are {what} {kind[name]}, and the store's {what} {wanted}")
        return _Patches(corners, features, facts, kind)


def _spacing(corners: NDArray[np.float64]) -> float | None:
    """The shortest common step from a patch to its nearest. CLAM's feature files do not state it."""
    from sklearn.neighbors import KDTree

    if len(corners := np.unique(corners, axis=0)) < 2:
        return None
    nearest = KDTree(corners, metric="chebyshev").query(corners, k=2)[0][:, 1]
    steps, counts = np.unique(nearest, return_counts=True)
    return float(steps[4 * counts >= counts.max()][0])
