"""Running a foundation model with its own preprocessing and pooling."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from wsidask.encoding.cards import Card
from wsidask.encoding.encoder import Features, Tiles
from wsidask.errors import InputError

type Step = Callable[[Any], Any]
"""From one batch of tensors to another."""
GPU_BATCH = 32


class Network:
    """Batches have one size, since the arithmetic varies with it: 1 on a CPU, and padded to 32 on a GPU."""

    def __init__(self, folder: Path, card: Card) -> None:
        self.on_gpu = torch.cuda.is_available()
        self.device, self.batch = ("cuda", GPU_BATCH) if self.on_gpu else ("cpu", 1)
        # Two batches keep a GPU fed. More would only take its memory.
        self._turn = threading.Semaphore(2) if self.on_gpu else nullcontext()
        config = (folder / "config.json").read_text(encoding="utf-8")
        if re.search(r'_implementation\w*": *[^,]*/', json.dumps(json.loads(config))):
            raise InputError(f"the model in {folder} asks for code from the hub, which is not run")
        load = _load_timm if "architecture" in json.loads(config) else _load_transformers
        try:
            model, self._prepare, self._pool = load(folder, card)
            model.eval().to(self.device)
        except Exception as error:  # Each architecture fails in its own way.
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"the model in {folder} cannot be loaded as a vision model: {cause}") from None

    def __call__(self, tiles: Tiles) -> Features:
        with _one_thread(), torch.inference_mode():
            starts = range(0, max(len(tiles), 1), self.batch)
            return np.concatenate([self._run(tiles[start : start + self.batch]) for start in starts])

    def _run(self, tiles: Tiles) -> Features:
        padded = np.zeros((self.batch, *tiles.shape[1:]), np.uint8)
        padded[: len(tiles)] = tiles
        with self._turn:
            pixels = self._prepare(torch.from_numpy(padded).to(self.device).permute(0, 3, 1, 2))
            with torch.autocast("cuda", torch.float16) if self.on_gpu else nullcontext():
                pooled = self._pool(pixels)
            return np.asarray(pooled.flatten(1).float().cpu())[: len(tiles)]


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums then have one order, and the cores are left to the worker's other threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _load_timm(folder: Path, card: Card) -> tuple[Any, Step, Step]:
    gated = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU} if card.swiglu else {}
    if not (folder / "model.safetensors").is_file():  # timm would look for a pickle next.
        raise FileNotFoundError("timm needs the weights in one model.safetensors")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **card.options, **gated)

    def pool(pixels: Any) -> Any:
        return _join(model.forward_features(pixels), card.first_patch) if card.first_patch else model(pixels)

    return model, _transform(_stated(card) or timm.data.resolve_model_data_config(model)), pool


def _load_transformers(folder: Path, card: Card) -> tuple[Any, Step, Step]:
    import transformers

    offline = {"local_files_only": True, "trust_remote_code": False}
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True, **offline
    )
    model = getattr(model, "vision_model", model).float()
    # A classifier's checkpoint may lack the pooling layer, which is then random and must not be used.
    if random := sorted(key for key in report["missing_keys"] if not re.search("pooler|mask_token", key)):
        raise ValueError(f"its weights lack {random[0]}")
    pools = not card.class_token and not any("pooler" in key for key in report["missing_keys"])

    def pool(pixels: Any) -> Any:
        output = model(pixel_values=pixels)
        if card.first_patch:
            return _join(output.last_hidden_state, card.first_patch)
        if pools and output.get("pooler_output") is not None:
            return output.pooler_output
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean((2, 3))

    if stated := _stated(card):
        return model, _transform(stated), pool
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **offline)
    return model, lambda tiles: processor(images=tiles, return_tensors="pt").pixel_values, pool


def _stated(card: Card) -> dict[str, Any] | None:
    if card.normalise is None:
        return None
    mean, deviation = card.normalise
    return {"input_size": 224, "crop_pct": 1.0, "interpolation": "bilinear", "mean": mean, "std": deviation}


def _transform(config: dict[str, Any]) -> Step:
    transform = timm.data.create_transform(**config)
    return lambda tiles: transform(tiles / 255)


def _join(tokens: Any, first_patch: int) -> Any:
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)
