"""Where a foundation model's files are, and whether they are the ones that a store was made with."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wsidask.encoding import folders
from wsidask.encoding.cards import Card, find_card
from wsidask.encoding.encoder import Settings
from wsidask.errors import InputError, StoreError
from wsidask.progress import log
from wsidask.storage import redact

VARIABLE = "WSIDASK_WEIGHTS"


def card_for(name: str) -> Card:
    """The card of a model that a user names, be it by a short name, a repository or a folder."""
    folder = _given_folder(name)
    return (folders.card_of(folder) or Card(str(folder))) if folder else find_card(name)


def pin(name: str) -> dict[str, str]:
    """What a store records in order to find the same files again, and to run them in the same way."""
    card = card_for(name)
    if folder := _given_folder(name):
        where = {"folder": str(folder), "card": card.repository}
    elif folder := next((copy for copy in _copies() if folders.holds(copy, card)), None):
        where = {}
    else:
        if os.environ.get(VARIABLE):
            log.warning(
                "%s does not hold %s, so the hub is asked; a local copy goes in a folder named %s",
                VARIABLE,
                name,
                card.repository.rpartition("/")[2],
            )
        folder = _download(card, None)
        where = {"revision": folder.name}
    return where | {"weights_sha256": folders.checksum(folder, card)}


def find(card: Card, settings: Settings) -> Path:
    """The folder of the pinned files: a local copy, or else where they were first found."""
    pinned = settings.get("weights_sha256", "")
    copies = [copy for copy in _copies() if folders.weight_files(copy, card)]
    for copy in sorted(copies, key=lambda copy: not folders.holds(copy, card)):
        if folders.checksum(copy, card) == pinned:
            return copy
    try:
        given = settings.get("folder")
        folder = Path(given) if given else _download(card, settings.get("revision"))
        if folders.checksum(folder, card) == pinned:
            return folder
    except InputError:
        if not copies:
            raise
        folder = copies[0]
    raise StoreError(
        f"the weights in {folder} are not those that this store was made with (SHA-256 {pinned[:12]}); "
        f"set {VARIABLE} to a folder that holds those, or index a new store"
    )


def _given_folder(name: str) -> Path | None:
    return Path(os.path.abspath(given)) if os.path.isdir(given := os.path.expanduser(name)) else None


def _copies() -> Iterator[Path]:
    """The folder that `WSIDASK_WEIGHTS` names, and the folders in it."""
    if root := _given_folder(os.environ.get(VARIABLE, "")):
        yield root
        yield from sorted(path for path in root.iterdir() if path.is_dir())


def _download(card: Card, revision: str | None) -> Path:
    """The hub's files, which need no network once this revision is in the cache."""
    import huggingface_hub
    import timm

    repository = card.repository
    if not re.fullmatch(folders.REPOSITORY, repository):
        raise InputError(f"the model {repository!r} is neither a folder nor a Hugging Face OWNER/NAME")
    owner, model = repository.split("/")
    if owner == "timm" and "." not in model and (default := timm.get_pretrained_cfg(model)) and default.tag:
        repository += f".{default.tag}"
    try:
        first = card.checkpoint or "config.json"
        cached = huggingface_hub.try_to_load_from_cache(repository, first, revision=revision)
        if revision and isinstance(cached, str) and folders.weight_files(Path(cached).parent, card):
            return Path(cached).parent
        for patterns in folders.file_patterns(card):
            found = huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns)
            if folders.weight_files(Path(found), card):
                break
        return Path(found)
    except Exception as error:  # The hub's errors share no base class.
        raise InputError(
            f"cannot download {repository} ({redact(' '.join(str(error).split())[:200])}); check the name, "
            f"log in with `hf auth login` if the model is gated, or set {VARIABLE} to a local copy "
            f"in a folder named {model}"
        ) from None
