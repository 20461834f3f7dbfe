"""Learning a concept from an archive's codes, and learning it again when those codes have changed."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import xxhash

from wsidask.archive.concept import Concept, Example
from wsidask.archive.matrices import only
from wsidask.archive.teaching.marks import Marked, entry_of, marks_of, recall, resolve_examples
from wsidask.archive.version import Version
from wsidask.concepts.accuracy import Accuracy, cross_validate
from wsidask.concepts.regression import Background, learn
from wsidask.concepts.shard_work import evenly, sample_codes
from wsidask.errors import InputError
from wsidask.progress import counted, log

_SAMPLE_TILES = 1024
_SAMPLE_SLIDES = 512
_LARGEST_WINDOW_SIDE = 3
_BACKGROUNDS = WeakKeyDictionary[Version, Background]()


class Applied(NamedTuple):
    """A concept whose classifier takes the codes of this version at this scale."""

    source: Version
    concept: Concept
    notes: tuple[str, ...]


def learn_concept(
    source: Version,
    like: Sequence[Any],
    unlike: Sequence[Any],
    *,
    name: str,
    label: str | None,
    earlier: Concept | None,
    mpp: float | None,
    tile_mpp: float | None,
) -> Concept:
    """The concept of these examples, together with those of an earlier one."""
    if earlier:
        tile_mpp = _at_scale_of(source, earlier, tile_mpp).recipe.tile_mpp
    resolved = resolve_examples(source, like, unlike, mpp=mpp, tile_mpp=tile_mpp, label=label)
    source = source.at(resolved[0][0].tile_mpp if resolved else tile_mpp)
    marked = marks_of(source, resolved)
    if earlier:
        anew = {(one.example.slide_id, one.example.cells) for one in marked}
        kept = _recalled(source, earlier, "cannot be added to")
        marked += [one for one in kept if (one.example.slide_id, one.example.cells) not in anew]
    if not any(one.mark.like for one in marked):
        raise InputError("a concept needs at least one like example that holds tissue")
    return _learned(source, marked, name or label or (earlier.name if earlier else ""))


def apply_concept(source: Version, concept: Concept, tile_mpp: float | None = None) -> Applied:
    """The concept as it is if the codes are those that it was learned on, else learned again or refused."""
    source = _at_scale_of(source, concept, tile_mpp)
    if concept.model == _model_of(source, concept.examples):
        return Applied(source, concept, concept.notes)
    marked = _recalled(source, concept, "was learned on another model, or before a refit")
    again = msgspec.structs.replace(_learned(source, marked, concept.name), window=concept.window)
    note = (
        f"The archive's codes are not those that {concept.title} was learned on, so it was learned again "
        f"from {len(marked)} of its {counted(len(concept.examples), 'example')}."
    )
    return Applied(source, again, (note, *again.notes))


def background_of(source: Version) -> Background:
    """An even sample of the archive's tiles, which is the same with or without a scheduler."""
    if source not in _BACKGROUNDS:
        numbers = np.flatnonzero(source.snapshot.tiles)
        if not len(numbers):
            raise InputError("the archive has no indexed slide")
        chosen = only(source, evenly(numbers, _SAMPLE_SLIDES))
        shares = source.over_shards(partial(sample_codes, _SAMPLE_TILES // int(chosen.sum())), chosen)
        by_slide = {number: codes for share in shares for number, codes in share.items()}
        _BACKGROUNDS[source] = Background(np.concatenate([by_slide[number] for number in sorted(by_slide)]))
    return _BACKGROUNDS[source]


def _learned(source: Version, marked: Sequence[Marked], name: str) -> Concept:
    examples, background = tuple(one.example for one in marked), background_of(source)
    sides = np.median([one.shape for one in marked if one.mark.like], axis=0)
    rows, columns = np.minimum(sides, _LARGEST_WINDOW_SIDE).astype(int).tolist()
    classifier = learn([one.mark for one in marked], background)
    if not any(classifier.weights):
        raise InputError("nothing in the codes tells the like examples from the rest; mark other tissue")
    return Concept(
        wsidask_concept=1,
        name=str(name),
        tile_px=source.recipe.tile_px,
        tile_mpp=source.recipe.tile_mpp,
        model=_model_of(source, examples),
        window=(rows, columns),
        classifier=classifier,
        accuracy=_accuracy(source, marked, background),
        examples=examples,
    )


def _accuracy(source: Version, marked: Sequence[Marked], background: Background) -> Accuracy:
    """An example from outside the archive may be of any patient in it, so it has no part in this."""
    inside = [(one.mark, source.number(one.entry)) for one in marked if one.entry]
    numbers = np.array([number for _, number in inside], np.int64)
    patients = source.snapshot.patients[numbers]
    unnamed = len(np.unique(patients[source.snapshot.anonymous[numbers]]))
    return cross_validate([mark for mark, _ in inside], patients.tolist(), unnamed, background)


def _at_scale_of(source: Version, concept: Concept, tile_mpp: float | None) -> Version:
    """The scale whose tiles are as large as the concept's. Its marks would mean something else at another."""
    side_um = concept.tile_px * concept.tile_mpp
    versions = [source.at(scale) for scale in (source.scales if tile_mpp is None else [tile_mpp])]
    for version in versions:
        if np.isclose(version.recipe.tile_px * version.recipe.tile_mpp, side_um):
            return version
    sides = " or ".join(f"{version.recipe.tile_px * version.recipe.tile_mpp:g}" for version in versions)
    raise InputError(
        f"{concept.title} was learned on tiles of {side_um:g} µm ({concept.tile_px} px at "
        f"{concept.tile_mpp:g} µm/px), and cannot be used on tiles of {sides} µm; learn it at that scale"
    )


def _recalled(source: Version, concept: Concept, fault: str) -> list[Marked]:
    """A concept's examples, less those on slides that are gone, if those are at most half of each kind."""
    if outside := sum(not example.slide_id for example in concept.examples):
        raise InputError(
            f"{concept.title} {fault}: {outside} of its examples came from outside the archive, "
            "and a concept keeps no pixels; learn it anew from all of them"
        )
    marked = list(recall(source, concept.examples))
    for kind in True, False:
        if 2 * sum(one.mark.like == kind for one in marked) < sum(e.like == kind for e in concept.examples):
            raise InputError(
                f"{concept.title} {fault}, and too few of its examples are on slides of this archive; "
                "learn it anew from other marks"
            )
    if not any(one.mark.like for one in marked):
        raise InputError(f"{concept.title} {fault}, and it has no like example; learn it anew")
    if gone := len(concept.examples) - len(marked):
        log.warning("left out %s of %s, whose slides are gone", counted(gone, "example"), concept.title)
    return marked


def _model_of(source: Version, examples: Sequence[Example]) -> str:
    """Codes that were made elsewhere name no model, so the marked slides' own code matrices stand for it."""
    recipe, snapshot = source.recipe, source.snapshot
    pins: object
    if fits := snapshot.manifest.fits:
        pins = fits[snapshot.scale].checksum
    else:
        pins = [
            entry.key if (entry := entry_of(source, example)) else 0 for example in examples if example.cells
        ]
    return xxhash.xxh3_128_hexdigest(
        msgspec.json.encode([recipe.encoder, recipe.tile_px, recipe.tile_mpp, pins])
    )
