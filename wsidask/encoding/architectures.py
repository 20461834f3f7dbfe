"""A model's files as a PyTorch module, with the model's own preprocessing and pooling."""

import json
import pickle
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import timm
import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

from wsidask.encoding import folders
from wsidask.encoding.cards import Card, Preprocessing
from wsidask.encoding.conch import Conch
from wsidask.errors import InputError

type Step = Callable[[Any], Any]
"""From one batch of tensors to another."""


class Network(NamedTuple):
    """A module, and how to go from tiles to features through it or through a copy of it."""

    module: Any
    prepare: Step
    """From uint8 tiles of shape (n, 3, side, side) to what the module takes."""
    pool: Callable[[Any, Any], Any]
    """Runs the module that it is given on prepared tiles."""

    def features(self, tiles: Any) -> Any:
        """One row of float32 for each tile of a uint8 tensor of shape (n, side, side, 3)."""
        return self.pool(self.module, self.prepare(tiles.permute(0, 3, 1, 2))).flatten(1).float()


def load(folder: Path, card: Card) -> Network:
    """Only tensors and configuration are read, so no file can make this run code."""
    config = {} if card.checkpoint else folders.configuration(folder)
    if re.search(r'_implementation\w*": *[^,]*/', json.dumps(config)):
        raise InputError(f"the model in {folder} asks for code from the hub, which is not run")
    try:
        if card.architecture == "conch":
            network = _load_conch(folder, card)
        elif architecture := card.architecture or config.get("architecture"):
            network = _load_timm(folder, card, architecture)
        else:
            network = _load_transformers(folder, card, config)
    except pickle.UnpicklingError:
        raise InputError(f"the weights in {folder} hold more than tensors, and so are not loaded") from None
    except Exception as error:  # Each architecture fails in its own way.
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"the model in {folder} cannot be loaded as a vision model: {cause}") from None
    network.module.float().eval().requires_grad_(False)
    return network


def _read_tensors(folder: Path, card: Card) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for path in folders.weight_files(folder, card):
        if path.suffix == ".safetensors":
            tensors |= safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, "cpu", weights_only=True)
            tensors |= saved.get("state_dict", saved)
    return {name.removeprefix("module."): tensor for name, tensor in tensors.items()}


def _load_conch(folder: Path, card: Card) -> Network:
    assert card.preprocessing
    module = Conch.of(_read_tensors(folder, card), card.preprocessing.side_px)
    return Network(module, _transform(card.preprocessing), lambda module, pixels: module(pixels))


def _load_timm(folder: Path, card: Card, architecture: str) -> Network:
    tensors = _read_tensors(folder, card)
    options = card.options | (_shown_by(tensors) if architecture.startswith("vit_") else {})
    module = timm.create_model(card.architecture or f"local-dir:{folder}", num_classes=0, **options)
    if isinstance(module, VisionTransformer):
        tensors = checkpoint_filter_fn(tensors, module)
    # timm's own loader only logs a tensor that is missing or left over.
    missing, unused = module.load_state_dict(tensors, strict=False)
    classifiers = module.pretrained_cfg.get("classifier") or "head"
    heads = (classifiers,) if isinstance(classifiers, str) else tuple(classifiers)
    if missing:
        raise ValueError(f"its weights lack {missing[0]}")
    if unused := [name for name in unused if not name.startswith(heads)]:
        raise ValueError(f"its configuration has no place for {unused[0]}")

    def pool(module: Any, pixels: Any) -> Any:
        output = module(pixels) if card.pooling == "own" else module.forward_features(pixels)
        return _pool_tokens(output, card, module.num_prefix_tokens) if output.ndim == 3 else output

    return Network(
        module, _transform(card.preprocessing or timm.data.resolve_model_data_config(module)), pool
    )


def _shown_by(tensors: dict[str, Any]) -> dict[str, Any]:
    """What a transformer's tensors show and its configuration may leave out: layer scales and gated MLPs."""
    options: dict[str, Any] = {"init_values": 1e-5} if "blocks.0.ls1.gamma" in tensors else {}
    first, second = (tensors.get(f"blocks.0.mlp.{name}.weight") for name in ("fc1", "fc2"))
    if first is not None and second is not None and len(first) == 2 * second.shape[1]:
        options |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    return options


def _load_transformers(folder: Path, card: Card, config: dict[str, Any]) -> Network:
    import transformers

    offline = {"local_files_only": True, "trust_remote_code": False}
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Hibou ships code for DINOv2 with registers, which transformers has gained since.
    registers = config.get("num_register_tokens", 0)
    shipped = registers and config.get("model_type") == "dinov2"
    kind = transformers.Dinov2WithRegistersModel if shipped else transformers.AutoModel
    safe = folders.weight_files(folder, card)[0].suffix == ".safetensors"
    module, report = kind.from_pretrained(
        folder, use_safetensors=safe, weights_only=True, output_loading_info=True, **offline
    )
    # A classifier's checkpoint may lack the pooling layer, which is then random and must not be used.
    if random := sorted(key for key in report["missing_keys"] if not re.search("pooler|mask_token", key)):
        raise ValueError(f"its weights lack {random[0]}")
    if card.pooling == "own" and any("pooler" in key for key in report["missing_keys"]):
        card = replace(card, pooling="class")

    def pool(module: Any, pixels: Any) -> Any:
        output = module(pixel_values=pixels)
        if card.pooling == "own" and output.get("pooler_output") is not None:
            return output.pooler_output
        states = output.last_hidden_state
        return _pool_tokens(states, card, 1 + registers) if states.ndim == 3 else states.mean((2, 3))

    module = getattr(module, "vision_model", module)
    if card.preprocessing:
        return Network(module, _transform(card.preprocessing), pool)
    if not (folder / "preprocessor_config.json").is_file():
        raise ValueError(
            "it has no preprocessor_config.json; name the folder after its model, as in midnight"
        )
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **offline)
    return Network(module, lambda tiles: processor(images=tiles, return_tensors="pt").pixel_values, pool)


def _transform(stated: Preprocessing | dict[str, Any]) -> Step:
    """From a card's preprocessing, or from timm's description of a model's."""
    if isinstance(stated, Preprocessing):
        stated = dict(zip(("mean", "std", "interpolation", "input_size", "crop_pct"), stated, strict=True))
    transform = timm.data.create_transform(**stated)
    return lambda tiles: transform(tiles / 255)


def _pool_tokens(tokens: Any, card: Card, first_patch: int) -> Any:
    if card.pooling == "joined":
        return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)
    return tokens[:, 0]
