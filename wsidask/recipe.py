"""How a store turns pixels into codes. It is fixed when the store is created, but scales can be added."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import msgspec
from msgspec.structs import replace

from wsidask.errors import InputError

OVERVIEW_MPP = 4.0
"""The second scale of a store for which no size or scale of tile was chosen."""

type Scales = float | Iterable[float]
"""One or more, in µm/px."""

MAX_ENLARGEMENT = 2.5
"""How many times coarser than a scale a scan or a picture may be."""


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    tile_px: int = 256
    tile_mpp: float = 1.0
    """The main scale, in µm/px."""
    other_mpps: tuple[float, ...] = ()
    """The other scales, in the order in which they were added."""
    mask: str = "auto"
    encoder: str = "texture"
    hasher: str = "contrastive"
    bits: int = 64
    proposals: str = "auto"
    """The route that a search takes unless it names one."""

    def __post_init__(self) -> None:
        if not 32 <= self.tile_px <= 4096:
            raise InputError(f"--tile-px must be from 32 to 4096, not {self.tile_px}")
        for tile_mpp in self.scales:
            if not (isinstance(tile_mpp, Real) and 0.05 <= tile_mpp <= 64):
                raise InputError(f"--tile-mpp must be from 0.05 to 64, not {tile_mpp!r}")
        if self.mask not in ("auto", "none"):
            raise InputError(f"--mask must be auto or none, not {self.mask!r}")
        if not 1 <= self.bits <= 64:
            raise InputError(f"--bits must be from 1 to 64, not {self.bits}")

    @property
    def scales(self) -> tuple[float, ...]:
        """The µm/px of every scale, the main one first. A scale's number is its place here."""
        return (self.tile_mpp, *self.other_mpps)

    def scale_number(self, tile_mpp: float) -> int:
        if tile_mpp not in self.scales:
            raise InputError(
                f"this store has no scale of {tile_mpp} µm/px, only {', '.join(map(str, self.scales))}; "
                f"`wsidask index --add-scale {tile_mpp}` adds it"
            )
        return self.scales.index(tile_mpp)

    def at(self, scale: int) -> Recipe:
        """The recipe of one scale alone, given by its number."""
        return replace(self, tile_mpp=self.scales[scale], other_mpps=())

    def cell_px(self, mpp: float) -> float:
        """The side of a grid cell, in level-0 pixels, on a slide of this resolution."""
        return self.tile_px * self.tile_mpp / mpp


PRESETS: dict[str, dict[str, Any]] = {
    "zheng": {
        "tile_px": 512,
        "tile_mpp": 1.2,
        "encoder": "sift",
        "hasher": "tpca",
        "bits": 48,
        "proposals": "c2",
    },
}


def check_mpp(mpp: float | None) -> None:
    if mpp is not None and not (isinstance(mpp, Real) and 0.01 <= mpp <= 1000):
        raise InputError(f"--mpp is in µm/px, from 0.01 to 1000, and cannot be {mpp!r}")


def choose_recipe(
    stored: Recipe | None,
    preset: str | None = None,
    *,
    tile_mpp: Scales | None = None,
    add_scale: Scales | None = None,
    **options: Any,
) -> Recipe:
    """The recipe that the options ask for. If the store has one, they must agree with it, or add scales."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    main, *others = _listed(tile_mpp) or [None]
    given = {name: value for name, value in (options | {"tile_mpp": main}).items() if value is not None}
    asked = PRESETS.get(preset or "", {}) | given
    if stored is None:
        if asked.get("encoder", "texture") != "texture":  # Only there is the contrastive hash known to gain.
            asked.setdefault("hasher", "itq")
        if not asked.keys() & {"tile_px", "tile_mpp"} and asked.get("encoder") != "imported":
            others = [OVERVIEW_MPP]
        return _with_scales(Recipe(**asked), [*others, *_listed(add_scale)])
    for name, value in asked.items():
        if value != getattr(stored, name):
            flag = f"--{name.replace('_', '-')} {value}"
            cause = flag if name in given else f"--preset {preset}, with its {flag},"
            way_out = f"give --add-scale {value}, " * (name == "tile_mpp" and value not in stored.scales)
            raise InputError(
                f"{cause} conflicts with this store's {getattr(stored, name)}; "
                f"leave the option out, {way_out}or index into a new store"
            )
    recipe = _with_scales(stored, _listed(add_scale))
    for other in others:
        recipe.scale_number(other)
    return recipe


def _listed(scales: Scales | None) -> list[Any]:
    several = isinstance(scales, Iterable) and not isinstance(scales, str)
    listed: list[Any] = [] if scales is None else [*scales] if several else [scales]  # type: ignore[misc]
    return [float(scale) if isinstance(scale, Real) else scale for scale in listed]


def _with_scales(recipe: Recipe, more: Iterable[float]) -> Recipe:
    return replace(recipe, other_mpps=tuple(dict.fromkeys([*recipe.scales, *more]))[1:])
