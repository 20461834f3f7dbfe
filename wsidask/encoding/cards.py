"""Foundation models by name, and how the makers of the usual pathology models say to use them."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

type Colour = tuple[float, float, float]
TRAINED_MPP = 0.5
"""The resolution, 20x, at which every model in `CARDS` is meant to be run."""


class Preprocessing(NamedTuple):
    """Resize a tile to `side_px / kept_share`, keep its centre of `side_px`, and standardise its colours."""

    mean: Colour
    deviation: Colour
    interpolation: str = "bilinear"
    side_px: int = 224
    kept_share: float = 1.0


@dataclass(frozen=True)
class Card:
    """What a model's files do not say about it. A model that has no card describes itself."""

    repository: str
    token_length: int | None = None
    """The length of its class token."""
    tile_px: int | None = None
    """The side of the tiles that it is meant for, at `TRAINED_MPP`."""
    precision: Literal["float32", "float16", "bfloat16"] = "float16"
    """The lowest that a GPU may use."""
    preprocessing: Preprocessing | None = None
    """In place of the repository's own."""
    pooling: Literal["own", "class", "joined"] = "own"
    """The model's own output, its class token, or that token joined to the mean of the patch tokens."""
    both_poolings: bool = False
    """Whether features are published both as `class` and as `joined`."""
    options: dict[str, Any] = field(default_factory=dict)
    """What timm needs besides the repository's configuration."""
    checkpoint: str | None = None
    """The weights' file, in a repository that has no configuration."""
    architecture: str | None = None
    """What those weights fit: one of timm's models, or `conch`."""
    aliases: tuple[str, ...] = ()
    """What TRIDENT, CLAM and STAMP call it, where that differs by more than case and punctuation."""
    marks: dict[str, Any] = field(default_factory=dict)
    """Values that only this model's configuration has."""

    @property
    def feature_lengths(self) -> tuple[int, ...]:
        """The lengths of its published features, if they are known."""
        if self.token_length is None:
            return ()
        if self.both_poolings:
            return self.token_length, 2 * self.token_length
        return (self.token_length * (2 if self.pooling == "joined" else 1),)


_IMAGENET = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_OPTIMUS = Preprocessing((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
_MIDNIGHT = Preprocessing((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
_HIBOU = Preprocessing((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816), "bicubic")
_GIGAPATH = _IMAGENET._replace(interpolation="bicubic", kept_share=224 / 256)
_CONCH = Preprocessing(
    (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711), "bicubic", 448
)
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
    "conch": Card(
        "MahmoodLab/CONCH",
        512,
        512,
        "float32",
        _CONCH,
        checkpoint="pytorch_model.bin",
        architecture="conch",
        aliases=("conch_v1",),
    ),
    "h-optimus-0": Card("bioptimus/H-optimus-0", 1536, 224, "float16", _OPTIMUS),
    "h-optimus-1": Card("bioptimus/H-optimus-1", 1536, 224, "float16", _OPTIMUS),
    "h0-mini": Card("bioptimus/H0-mini", 768, 224, "float16", None, "class", both_poolings=True),
    "hibou-b": Card("histai/hibou-b", 768, 224, "float32", _HIBOU, "class"),
    "hibou-l": Card("histai/hibou-L", 1024, 224, "float32", _HIBOU, "class"),
    "midnight": Card(
        "kaiko-ai/midnight",
        1536,
        224,
        "float16",
        _MIDNIGHT,
        "joined",
        both_poolings=True,
        aliases=("midnight12k",),
    ),
    "openmidnight": Card(
        "SophontAI/OpenMidnight",
        1536,
        224,
        "float16",
        _IMAGENET,
        options={"img_size": 224},
        checkpoint="teacher_checkpoint_load.pt",
        architecture="vit_giant_patch14_reg4_dinov2",
    ),
    "phikon": Card("owkin/phikon", 768, 224, "float32", _IMAGENET, "class"),
    "phikon-v2": Card("owkin/phikon-v2", 1024, 224, "float32", _IMAGENET, "class"),
    "prov-gigapath": Card(
        "prov-gigapath/prov-gigapath",
        1536,
        256,
        "float16",
        _GIGAPATH,
        aliases=("gigapath",),
        marks={"architecture": "vit_giant_patch14_dinov2", "patch_size": 16},
    ),
    "uni": Card("MahmoodLab/UNI", 1024, 256, "float16", _IMAGENET, aliases=("uni_v1",)),
    "uni2-h": Card(
        "MahmoodLab/UNI2-h", 1536, 256, "bfloat16", _IMAGENET, options=_UNI2, aliases=("uni_v2", "uni2")
    ),
    "virchow": Card(
        "paige-ai/Virchow",
        1280,
        224,
        pooling="joined",
        both_poolings=True,
        aliases=("virchow-full",),
        marks={"mlp_ratio": 5.3375, "reg_tokens": 0},
    ),
    "virchow2": Card(
        "paige-ai/Virchow2",
        1280,
        224,
        pooling="joined",
        both_poolings=True,
        aliases=("virchow2-cls", "virchow2-full"),
        marks={"mlp_ratio": 5.3375, "reg_tokens": 4},
    ),
}


def plain_name(name: str) -> str:
    """A model's name without its owner, letter case and punctuation, in which tools differ."""
    return re.sub(r"[^a-z0-9]", "", name.rstrip("/").rpartition("/")[2].rpartition(":")[2].lower())


_BY_PLAIN_NAME = {plain_name(name): card for key, card in CARDS.items() for name in (key, *card.aliases)}
_BY_REPOSITORY = {card.repository.lower(): card for card in CARDS.values()}


def card_called(name: str) -> Card | None:
    """The card of the model that a feature file, a folder or a user calls by this name."""
    return _BY_PLAIN_NAME.get(plain_name(name))


def names_a_network(name: str) -> bool:
    return bool(card_called(name)) or name.startswith(("timm:", "hf:")) or "/" in name or os.path.isdir(name)


def find_card(name: str) -> Card:
    """The card of a short name or of a repository. That of any other model holds only its repository."""
    repository = re.sub("^timm:", "timm/", name).removeprefix("hf:")
    known = _BY_REPOSITORY.get(repository.lower()) if "/" in repository else card_called(repository)
    return known or Card(repository)
