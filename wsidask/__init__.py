"""Search archives of whole slide images for regions like the one you marked."""

from importlib import import_module
from typing import TYPE_CHECKING

from wsidask.errors import WsidaskError
from wsidask.version import __version__

if TYPE_CHECKING:
    from wsidask.annotations import read_annotations
    from wsidask.archive.archive import Archive, open, verify
    from wsidask.archive.building.bare_codes import index_codes
    from wsidask.archive.building.doctor import doctor
    from wsidask.archive.building.importing import import_features
    from wsidask.archive.building.indexing import index
    from wsidask.archive.building.survey import survey
    from wsidask.archive.concept import Concept, read_concept
    from wsidask.archive.hits import Hit, Hits
    from wsidask.evaluation import evaluate
    from wsidask.maps import similarity_map
    from wsidask.matrix import CodeMatrix
    from wsidask.region import Region
    from wsidask.tables import Not, Range

# Each name is imported on first use, so that a command or a decoder process pays only for what it needs.
_HOMES = {
    "Archive": "archive.archive",
    "CodeMatrix": "matrix",
    "Concept": "archive.concept",
    "Hit": "archive.hits",
    "Hits": "archive.hits",
    "Not": "tables",
    "Range": "tables",
    "Region": "region",
    "doctor": "archive.building.doctor",
    "evaluate": "evaluation",
    "import_features": "archive.building.importing",
    "index": "archive.building.indexing",
    "index_codes": "archive.building.bare_codes",
    "open": "archive.archive",
    "read_annotations": "annotations",
    "read_concept": "archive.concept",
    "similarity_map": "maps",
    "survey": "archive.building.survey",
    "verify": "archive.archive",
}
__all__ = [
    "Archive",
    "CodeMatrix",
    "Concept",
    "Hit",
    "Hits",
    "Not",
    "Range",
    "Region",
    "WsidaskError",
    "__version__",
    "doctor",
    "evaluate",
    "import_features",
    "index",
    "index_codes",
    "open",
    "read_annotations",
    "read_concept",
    "similarity_map",
    "survey",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'wsidask' has no attribute {name!r}")
    return getattr(import_module(f"wsidask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
