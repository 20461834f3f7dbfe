"""Features that CLAM or TRIDENT saved in HDF5, read in place of a slide's pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsidask.cluster.reading import Grid, Reading
from wsidask.errors import InputError, SlideError, SlideSetupError
from wsidask.recipe import Recipe
from wsidask.slides import SlideFile, digest, stat
from wsidask.storage import Location, StorageOptions, locate, public_url, retrying

SUFFIXES = (".h5", ".hdf5")
MOST_CELLS = 2**26


def discover_features(sources: Iterable[Location], options: StorageOptions | None) -> list[SlideFile]:
    files: dict[str, SlideFile] = {}
    for source in sources:
        fs, root = locate(source, options)
        paths = retrying(lambda: fs.find(root) or fs.glob(root), source)  # noqa: B023
        found = [path for path in paths if path.lower().endswith(SUFFIXES) and "/._" not in path]
        if not found:
            raise InputError(f"{public_url(source)} holds no HDF5 file of features")
        files |= {file.url: file for file in (stat(fs.unstrip_protocol(path), options) for path in found)}
    return [files[url] for url in sorted(files)]


@dataclass(frozen=True)
class Importing(Reading):
    def tiles(self, recipe: Recipe, input_px: int) -> Iterator[object]:
        yield {"digest": digest(self.file, self.options)}
        corners, features, facts = self._load()
        cell_px = float(facts.get("patch_size_level0") or _spacing(corners) or recipe.tile_px)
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
        yield Grid(rows, columns, len(cells), cell_px)
        for start in range(0, len(cells), 1024):
            yield cells[start : start + 1024], features[nearest_first[kept[start : start + 1024]]]

    def crops(self, recipe: Recipe, input_px: int, least: int, most: int) -> Iterator[object]:
        features = self._load()[1]
        yield features[np.random.default_rng(len(features)).permutation(len(features))[:most]]

    def _load(self) -> tuple[NDArray[np.float64], NDArray[np.float32], dict[str, Any]]:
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
                facts = dict(file["coords"].attrs)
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
        return corners, features, facts


def _spacing(corners: NDArray[np.float64]) -> float | None:
    """The commonest step between neighbouring patches. CLAM's feature files do not state it."""
    steps = []
    for along, across in (corners.T, corners.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return float(values[values > 0][counts[values > 0].argmax()]) if (values > 0).any() else None
