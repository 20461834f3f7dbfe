"""How features were made. Distances between features of different kinds would mean nothing."""

import math
from typing import NamedTuple, Self

from wsidask.encoding import Model
from wsidask.encoding.cards import card_called, plain_name

TOLERANCE = 0.2
"""The share by which two resolutions may differ, since scanners' magnifications are nominal."""
_SETTINGS = ("feature_length", "features_of", "patch_px", "patch_mpp")


class FeatureKind(NamedTuple):
    """What is known of it: any part may be missing."""

    length: int | None = None
    model: str = ""
    patch_px: float | None = None
    """A patch's side at `patch_mpp`."""
    patch_mpp: float | None = None

    @classmethod
    def of(cls, model: Model) -> Self:
        """The kind that a store's fitted model takes."""
        _, name, side_px, mpp = (model.settings.get(setting) for setting in _SETTINGS)
        recipe = model.recipe
        if recipe.encoder == "imported":
            return cls(model.feature_length, name or "", _number(side_px), _number(mpp))
        return cls(model.feature_length, model.name, recipe.tile_px, recipe.tile_mpp)

    @property
    def settings(self) -> dict[str, str]:
        """As a store's model records it."""
        return {setting: str(value) for setting, value in zip(_SETTINGS, self, strict=True) if value}

    def completed_by(self, other: FeatureKind) -> Self:
        return self._replace(
            **{name: value for name, value in other._asdict().items() if not getattr(self, name)}
        )

    def contradiction(self, wanted: FeatureKind) -> str | None:
        """Why features of this kind cannot be compared with the store's, if they cannot."""
        if self.length and wanted.length and self.length != wanted.length:
            return f"its features are of length {self.length}, and the store's of length {wanted.length}"
        if self.model and wanted.model and not same_model(self.model, wanted.model):
            return f"its features are made by {self.model}, and the store's made by {wanted.model}"
        if self.patch_mpp and wanted.patch_mpp and not _near(self.patch_mpp, wanted.patch_mpp):
            return (
                f"its patches have a magnification of {_magnification(self.patch_mpp)}, "
                f"and the store's of {_magnification(wanted.patch_mpp)}"
            )
        if self.patch_px and wanted.patch_px and self.patch_px != wanted.patch_px:
            return f"its patch size is {self.patch_px:g} px, and the store's {wanted.patch_px:g} px"
        return None

    def contradiction_of_side(self, side_um: float) -> str | None:
        """Why patches that cover so many microns are not of this kind, if they are not."""
        if self.patch_px and self.patch_mpp and not _near(side_um, wanted := self.patch_px * self.patch_mpp):
            return (
                f"its patch size is {side_um:.0f} µm, and the store's {wanted:.0f} µm; "
                "check the slide's resolution and the patches' magnification"
            )
        return None


def same_model(one: str, other: str) -> bool:
    """Whether two names mean one model. A tag may be left out: `resnet50` for `resnet50.tv_in1k`."""
    if card_called(one) or card_called(other):
        return card_called(one) is card_called(other)
    return plain_name(one) in (plain_name(other), plain_name(other.partition(".")[0])) or (
        plain_name(other) == plain_name(one.partition(".")[0])
    )


def _near(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=TOLERANCE)


def _magnification(mpp: float) -> str:
    return f"{10 / mpp:.3g}x ({mpp:.3g} µm/px)"


def _number(text: str | None) -> float | None:
    return float(text) if text else None
