"""The HDF5 files in which CLAM, TRIDENT, STAMP and their kin save the features of one slide's patches."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsidask.errors import SlideError, SlideSetupError
from wsidask.ingest.feature_kinds import FeatureKind
from wsidask.storage import Location, StorageOptions, locate, public_url, retrying

MOST_CELLS, MOST_VALUES = 2**26, 2**32
_FEATURES = ("features", "feats", "embeddings")
_MICRONS_AT_1X = 10
"""A pixel's side at a magnification of 1: 20x is 0.5 µm/px."""


class Placement(NamedTuple):
    """Patches on a grid whose cell is a patch."""

    shape: tuple[int, int]
    cells: NDArray[np.int64]
    """The flat places of the cells that have a patch, ascending."""
    patches: NDArray[np.int64]
    """For each of those cells, the file's row of the patch nearest to it."""


class FeatureFile:
    """An open file. Places and sides are level-0 pixels, or microns if `in_microns`."""

    def __init__(self, file: Any) -> None:
        name = next((name for name in _FEATURES if hasattr(file.get(name), "shape")), None)
        if name is None or not hasattr(file.get("coords"), "shape"):
            raise SlideError("it lacks the datasets `coords` and `features` (or `feats`)")
        self._features, self._coords = file[name], file["coords"]
        places, shape = (_unbatched(dataset.shape) for dataset in (self._coords, self._features))
        self.count = places[0] if self._coords.size else 0
        if (self.count or self._features.size) and (places != (shape[0], 2) or len(shape) != 2 or 0 in shape):
            raise SlideError(
                f"`coords` has shape {self._coords.shape}, which does not fit `{name}` {self._features.shape}"
                + "; it holds one vector for the whole slide" * (len(shape) == 1 and bool(shape[0]))
            )
        if self.count > MOST_CELLS or (self._features.size or 0) > MOST_VALUES:
            raise SlideError(f"its features have shape {shape}, past the limit")
        holders = (file.get("coords_patching", file), file, self._coords, self._features)
        facts = self._facts = {
            key: _plain(value) for holder in holders for key, value in holder.attrs.items()
        }
        self.in_microns = facts.get("unit") in ("um", "µm") or "tile_size_um" in facts
        self.size = self._number("level0_width") or 0, self._number("level0_height") or 0
        """The slide's width and height, or zeros."""
        self.kind = self._kind(shape[1] if self.count else None)

    @cached_property
    def corners(self) -> NDArray[np.float64]:
        """The x and y of each patch's top left corner."""
        corners = np.asarray(self._coords[()] if self.count else [], float).reshape(-1, 2)
        return _finite(corners)

    @cached_property
    def side(self) -> float | None:
        """A patch's side, as the file states it or else as the patches are spaced."""
        if self.in_microns:
            return self._number("tile_size_um", "tile_size") or _spacing(self.corners)
        at_level_0 = self._number("patch_size") if self._facts.get("patch_level") == 0 else None
        return self._number("patch_size_level0") or at_level_0 or _spacing(self.corners)

    def placement(self, side: float) -> Placement:
        # Halves go up. Rounding them to even would put neighbours in one cell.
        snapped = np.floor(self.corners / side + 0.5).clip(0)
        columns, rows = np.maximum(np.floor(np.divide(self.size, side)), snapped.max(0, initial=0) + 1)
        if rows * columns > MOST_CELLS:
            raise SlideError(f"its coordinates span {rows:,.0f} x {columns:,.0f} patches, past the limit")
        nearest_first = np.argsort(np.abs(self.corners - snapped * side).sum(1), kind="stable")
        cells, kept = np.unique((snapped @ [1, columns]).astype(np.int64)[nearest_first], return_index=True)
        return Placement((int(rows), int(columns)), cells, nearest_first[kept])

    def features(self, patches: NDArray[np.int64]) -> NDArray[np.float32]:
        """The rows of these patches. A few are read alone, and many with all the others."""
        if not len(patches):
            return np.empty((0, self.kind.length or 0), np.float32)
        wanted, order = np.unique(patches, return_inverse=True)
        few = 8 * len(wanted) < self.count
        rows = self._features[..., wanted, :] if few else self._features[()][..., wanted, :]
        return _finite(np.asarray(rows, np.float32).reshape(len(wanted), -1))[order]

    def _kind(self, length: int | None) -> FeatureKind:
        """CLAM's `patch_size` is left out: it differs between 20x and 40x slides whose patches are alike."""
        model = str(self._facts.get("encoder") or self._facts.get("extractor") or "")
        model = re.sub(r"^mahmood-|-[0-9a-f]{8}$", "", model)  # STAMP adds an owner, and a hash of its code.
        if magnification := self._number("target_magnification"):
            return FeatureKind(length, model, self._number("patch_size"), _MICRONS_AT_1X / magnification)
        side_px, side_um = self._number("tile_size_px"), self._number("tile_size_um")
        return FeatureKind(length, model, side_px, side_um / side_px if side_um and side_px else None)

    def _number(self, *names: str) -> float | None:
        """The first of these attributes that is a positive number."""
        values = (self._facts.get(name) for name in names)
        return next((float(v) for v in values if isinstance(v, int | float) and 0 < v < 2**31), None)


@contextmanager
def open_feature_file(
    location: Location, options: StorageOptions | None, *, whole: bool = False
) -> Iterator[FeatureFile]:
    """With `whole`, the file is fetched at once, which suits a reader of all its features."""
    try:
        import h5py
    except ImportError:
        raise SlideSetupError("reading HDF5 needs the extra wsidask[features]") from None
    fs, path = locate(location, options)
    ranged: Mapping[str, Any] = {"block_size": 2**18, "cache_type": "blockcache"}
    content = retrying(
        lambda: BytesIO(fs.cat_file(path)) if whole else fs.open(path, **ranged), public_url(location)
    )
    try:
        with content, h5py.File(content) as file:
            yield FeatureFile(file)
    except SlideError:
        raise
    except OSError:
        raise SlideError("it is not an HDF5 file, or is cut short") from None
    except (TypeError, ValueError) as error:
        raise SlideError(f"its datasets are not numbers: {error}") from None


def _unbatched(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    """Some tools save a batch of one slide."""
    return shape[1:] if shape and len(shape) == 3 and shape[0] == 1 else shape or (0,)


def _plain(value: Any) -> Any:
    """An attribute as text or a number. A square's sides, or a list of one, count as one value."""
    distinct = set(np.ravel(value).tolist()) if np.asarray(value).dtype.kind in "iufSU" else set()
    one = distinct.pop() if len(distinct) == 1 else None
    return one.decode(errors="replace") if isinstance(one, bytes) else one


def _finite[T: np.floating](values: NDArray[T]) -> NDArray[T]:
    if not np.isfinite(values).all():
        raise SlideError("it holds values that are not finite")
    return values


def _spacing(corners: NDArray[np.float64]) -> float | None:
    """The shortest common step from a patch to its nearest. CLAM's feature files do not state it."""
    from sklearn.neighbors import KDTree

    if len(corners := np.unique(corners, axis=0)) < 2:
        return None
    nearest = KDTree(corners, metric="chebyshev").query(corners, k=2)[0][:, 1]
    steps, counts = np.unique(nearest, return_counts=True)
    return float(steps[4 * counts >= counts.max()][0])
