"""Encoders by name: our own, those of other packages, and foundation models."""

from importlib.metadata import EntryPoint, entry_points

from wsidask.encoding.cards import CARDS, names_a_network
from wsidask.encoding.encoder import Encoder
from wsidask.errors import InputError

GROUP = "wsidask.encoders"
BUILT_IN = {
    "texture": "wsidask.encoding.texture:Texture",
    "sift": "wsidask.encoding.sift:Sift",
    "histogram": "wsidask.encoding.kovalev:Histogram",
    "cooccurrence": "wsidask.encoding.kovalev:Cooccurrence",
    "imported": "wsidask.encoding.encoder:Imported",
}


def find_encoder(name: str, *, was_folder: bool = False) -> type[Encoder]:
    """The encoder's class. Its module is imported only now.

    A name that `was_folder` when a store was made means a model in any working directory.
    """
    try:
        found = _entry_point(name, was_folder).load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"the encoder {name!r} cannot be loaded: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Encoder)):
        raise InputError(f"the entry point {name!r} must name a subclass of wsidask.encoding.Encoder")
    return found


def recipe_defaults(encoder: str) -> dict[str, float]:
    """The `tile_px` and `tile_mpp` that a new store gets with this encoder, if it is meant for any."""
    return find_encoder(encoder).defaults(encoder)


def _entry_point(name: str, was_folder: bool) -> EntryPoint:
    if name in BUILT_IN:
        return EntryPoint(name, BUILT_IN[name], GROUP)
    plugins = {point.name: point for point in entry_points(group=GROUP)}
    if name in plugins:
        return plugins[name]
    if was_folder or names_a_network(name):
        return EntryPoint(name, "wsidask.encoding.foundation:Foundation", GROUP)
    raise InputError(
        f"unknown encoder {name!r}; choose from {', '.join([*BUILT_IN, *plugins, *CARDS])}, "
        "or give timm:NAME, a Hugging Face OWNER/NAME or a model's folder"
    )
