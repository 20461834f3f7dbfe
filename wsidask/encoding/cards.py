"""Foundation models by name, and how the makers of the usual pathology models say to use them."""

import os
from dataclasses import dataclass, field
from typing import Any

type Colour = tuple[float, float, float]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OPTIMUS = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))


@dataclass(frozen=True)
class Card:
    repository: str
    options: dict[str, Any] = field(default_factory=dict)
    """What timm needs besides the repository's configuration."""
    swiglu: bool = False
    normalise: tuple[Colour, Colour] | None = None
    """A mean and a deviation for the tile at 224 px, in place of the repository's preprocessing."""
    class_token: bool = False
    """Take the class token even if the model has a pooling layer."""
    first_patch: int | None = None
    """Join the class token with the mean of the tokens from this one on."""


_SCALED = {"init_values": 1e-5}
_UNI2 = {
    "img_size": 224,
    "patch_size": 14,
    "depth": 24,
    "num_heads": 24,
    "embed_dim": 1536,
    "mlp_ratio": 2.66667 * 2,
    "no_embed_class": True,
    "reg_tokens": 8,
}
CARDS = {
    "phikon": Card("owkin/phikon", normalise=IMAGENET, class_token=True),
    "phikon-v2": Card("owkin/phikon-v2", normalise=IMAGENET, class_token=True),
    "uni": Card("MahmoodLab/UNI", _SCALED, normalise=IMAGENET),
    "uni2-h": Card("MahmoodLab/UNI2-h", _SCALED | _UNI2, swiglu=True, normalise=IMAGENET),
    "virchow": Card("paige-ai/Virchow", swiglu=True, first_patch=1),
    "virchow2": Card("paige-ai/Virchow2", swiglu=True, first_patch=5),
    "h-optimus-0": Card("bioptimus/H-optimus-0", _SCALED, normalise=OPTIMUS),
    "h-optimus-1": Card("bioptimus/H-optimus-1", _SCALED, normalise=OPTIMUS),
    "midnight": Card("kaiko-ai/midnight", normalise=((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)), first_patch=1),
}


def names_a_network(name: str) -> bool:
    return name.lower() in CARDS or name.startswith(("timm:", "hf:")) or "/" in name or os.path.isdir(name)


def find_card(name: str) -> Card:
    """The card of a short name or of its repository. Any other model describes itself."""
    repository = (
        f"timm/{name.removeprefix('timm:')}" if name.startswith("timm:") else name.removeprefix("hf:")
    )
    known = CARDS | {card.repository.lower(): card for card in CARDS.values()}
    return known.get(repository.lower(), Card(repository))
