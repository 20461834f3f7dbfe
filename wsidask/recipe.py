"""How a store turns pixels into codes. It is fixed when the store is created."""

from numbers import Real
from typing import Any

import msgspec
from msgspec.structs import replace

from wsidask.errors import InputError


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


def choose_recipe(stored: Recipe | None, preset: str | None = None, **options: Any) -> Recipe:
    """The recipe that the options ask for, which must agree with the store's if it has one."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    asked = PRESETS.get(preset or "", {}) | {name: v for name, v in options.items() if v is not None}
    if stored is None:
        if asked.get("encoder", "texture") != "texture":  # Only there is the contrastive hash known to gain.
            asked.setdefault("hasher", "itq")
        return Recipe(**asked)
    for name, value in asked.items():
        if value != getattr(stored, name):
            given = f"--{name.replace('_', '-')} {value}"
            if options.get(name) is None:
                given = f"--preset {preset}, with its {given},"
            raise InputError(
                f"{given} conflicts with this store's {getattr(stored, name)}; "
                "leave the option out, or index into a new store"
            )
    return stored
