"""The labels that a supervised hash learns from. A store remembers them, so every fit learns the same."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from wsidask.catalogue.entry import Entry, columns_of
from wsidask.encoding import Model
from wsidask.labels import Labels, label_column
from wsidask.progress import log
from wsidask.storage import Location, StorageOptions

COLUMN, ANNOTATED = "label_column", "annotated"


@dataclass(frozen=True)
class Supervision:
    labels: Labels = field(default_factory=Labels)
    settings: dict[str, str] = field(default_factory=dict)
    """What a fit on these labels records of them."""
    lacks_annotations: bool = False
    """Whether the stored fit learned from annotations, and none are at hand."""

    @classmethod
    def gather(
        cls,
        model: Model,
        entries: Iterable[Entry],
        column: str | None,
        annotations: Location | None,
        options: StorageOptions | None,
    ) -> Supervision:
        if not model.supervised:
            if column or annotations:
                log.warning("only --hasher ksh learns from labels; this store's is %s", model.recipe.hasher)
            return cls()
        if model.settings.get(ANNOTATED) and not annotations:
            return cls(lacks_annotations=True)
        entries = list(entries)
        metadata = {entry.slide_id: entry.metadata for entry in entries}
        column = label_column(columns_of(entries), column or model.settings.get(COLUMN) or None)
        settings = {COLUMN: column or "", ANNOTATED: "yes" if annotations else ""}
        return cls(Labels.gather(metadata, column, annotations, options), settings)
