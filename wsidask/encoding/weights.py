"""Where a foundation model's files are, and whether they are the ones that a store was made with."""

import hashlib
import os
import re
from pathlib import Path

from wsidask.encoding.cards import find_card
from wsidask.encoding.encoder import Settings
from wsidask.errors import InputError, StoreError
from wsidask.progress import log
from wsidask.storage import redact

VARIABLE = "WSIDASK_WEIGHTS"
FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
"""All that is read of a model: no code and no pickle."""


def pin(name: str) -> dict[str, str]:
    """What a store records in order to find the same files again."""
    if os.path.isdir(given := os.path.expanduser(name)):
        folder = Path(given).resolve()
        return {"folder": str(folder), "weights_sha256": checksum(folder)}
    if local := os.environ.get(VARIABLE):
        log.warning("taking the weights in %s for those of %s, because %s is set", local, name, VARIABLE)
        return {"weights_sha256": checksum(Path(local))}
    folder = _download(name, None)
    return {"revision": folder.name, "weights_sha256": checksum(folder)}


def find(name: str, settings: Settings) -> Path:
    """The folder of the pinned files."""
    local = os.environ.get(VARIABLE) or settings.get("folder")
    folder = Path(local) if local else _download(name, settings.get("revision"))
    found, pinned = checksum(folder), settings.get("weights_sha256", "")
    if found != pinned:
        raise StoreError(
            f"the weights in {folder} (SHA-256 {found[:12]}) are not those that this store was made with "
            f"({pinned[:12]}); set {VARIABLE} to a folder that holds those, or index a new store"
        )
    return folder


def checksum(folder: Path) -> str:
    """One SHA-256 of the weights and the configuration, since both decide the features."""
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json; give the model's folder, or set {VARIABLE} to it")
    if not any(folder.glob("model.safetensors*")):
        raise InputError(
            f"{folder} has no model.safetensors, and pickled weights are not loaded; "
            f"convert them in a copy of the model's folder, and set {VARIABLE} to it"
        )
    whole = hashlib.sha256()
    for path in sorted(path for pattern in FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            whole.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _download(name: str, revision: str | None) -> Path:
    """The hub's files, which need no network once this revision is in the cache."""
    import huggingface_hub
    import timm

    repository = find_card(name).repository
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository):
        raise InputError(f"the encoder {name!r} is neither a folder nor a Hugging Face OWNER/NAME")
    owner, model = repository.split("/")
    if owner == "timm" and "." not in model and (default := timm.get_pretrained_cfg(model)) and default.tag:
        repository += f".{default.tag}"
    try:
        config = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision)
        if revision and isinstance(config, str) and any(Path(config).parent.glob("model.safetensors*")):
            return Path(config).parent
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The hub's errors share no base class.
        raise InputError(
            f"cannot download {repository} ({redact(' '.join(str(error).split())[:200])}); check the name, "
            f"log in with `hf auth login` if the model is gated, or set {VARIABLE} to a local copy"
        ) from None
