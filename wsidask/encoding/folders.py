"""A folder of a model's files: which of them are read, their checksum, and which model they are."""

import hashlib
import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

from wsidask.encoding.cards import CARDS, Card, card_called, find_card, plain_name
from wsidask.errors import InputError

REPOSITORY = r"\w[\w.-]*/[\w.-]+"
CONFIGURATION = ("config.json", "preprocessor_config.json")
WEIGHTS = (
    ("model*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model*.bin", "pytorch_model.bin.index.json"),
)
"""The forms of weights, of which the first that a model has is read."""


def file_patterns(card: Card) -> list[tuple[str, ...]]:
    """For each form of weights, all that is read of a model. None of it is code."""
    return [(card.checkpoint,)] if card.checkpoint else [form + CONFIGURATION for form in WEIGHTS]


def weight_files(folder: Path, card: Card) -> list[Path]:
    """The files of tensors, or none if the folder lacks them."""
    return next(filter(None, (sorted(folder.glob(form[0])) for form in file_patterns(card))), [])


def checksum(folder: Path, card: Card) -> str:
    """One SHA-256 of the weights and the configuration, since both decide the features."""
    if not card.checkpoint and not (folder / "config.json").is_file():
        raise InputError(
            f"{folder} has no config.json; give the model's folder, or set WSIDASK_WEIGHTS to it"
        )
    patterns = next((form for form in file_patterns(card) if any(folder.glob(form[0]))), None)
    if patterns is None:
        wanted = card.checkpoint or "model.safetensors or pytorch_model.bin"
        raise InputError(f"{folder} has no {wanted}; download the model's weights into it")
    whole = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        with path.open("rb") as file:
            whole.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def configuration(folder: Path) -> dict[str, Any]:
    """The folder's `config.json`, or nothing if it has none."""
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / 'config.json'} is not a model's configuration: {error}") from None


def card_of(folder: Path) -> Card | None:
    """The card of the pathology model that the folder holds, if it is one of those."""
    config = configuration(folder)
    values = {"reg_tokens": 0} | config | (config.get("model_args") or {})
    stated = map(find_card, _origins(folder, config))
    marked = (card for card in CARDS.values() if card.marks and card.marks.items() <= values.items())
    filed = (card for card in CARDS.values() if card.checkpoint and _has_own_checkpoint(folder, card))
    known = (card for card in chain(stated, marked, filed) if card.token_length)
    return next(known, None) or card_called(folder.name)


def holds(folder: Path, card: Card) -> bool:
    """Whether the folder is known to hold this model: by what its files say, or else by its name."""
    config = configuration(folder)
    if card.token_length:
        length = config.get("hidden_size") or config.get("num_features") or card.token_length
        return card_of(folder) is card and (length == card.token_length or bool(card.options))
    if origins := [origin.lower() for origin in _origins(folder, config)]:
        return card.repository.lower() in (origins[0], origins[0].partition(".")[0])
    return not card_of(folder) and plain_name(folder.name) == plain_name(card.repository)


def _has_own_checkpoint(folder: Path, card: Card) -> bool:
    """Whether the folder has a file by a name that only this model's weights go by."""
    return card.checkpoint != "pytorch_model.bin" and bool(weight_files(folder, card))


def _origins(folder: Path, config: dict[str, Any]) -> list[str]:
    """The repositories that the hub's cache, timm and transformers say that the files come from."""
    trained, cached = config.get("pretrained_cfg") or {}, folder.parent.parent.name
    names = [
        cached.removeprefix("models--").replace("--", "/") if cached.startswith("models--") else None,
        trained.get("hf_hub_id"),
        f"timm/{config.get('architecture')}.{trained['tag']}" if trained.get("tag") else None,
        config.get("_name_or_path"),
    ]
    return [name for name in names if isinstance(name, str) and re.fullmatch(REPOSITORY, name)]
