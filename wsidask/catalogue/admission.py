"""Fitting slides that were just read into the catalogue as it is now, which others may have changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from wsidask.catalogue.catalogue import Draft
from wsidask.catalogue.content import compare, same_tiles
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.names import assign_ids, scene_id


def admit(draft: Draft, read: Sequence[Entry], expected: Mapping[str, Entry], restore: bool) -> list[Entry]:
    """Each slide that was read, under its id and with its patient, less those that were removed.

    `expected` has, by URL, what the run's plan said of each new file.
    """
    if restore:
        draft.removals = draft.removals.restoring(entry.file for entry in read if not entry.url)
    displaced = defaultdict(list)
    for entry in draft.removals.displaced:
        displaced[entry.digest].append(entry)
        displaced[entry.url].append(entry)
    admitted, returned, sightings = [], [], defaultdict(list)
    for entry in map(_trimmed, read):
        scenes = draft.at(entry.url) if entry.url else list(filter(None, [draft.get(entry.slide_id)]))
        if scenes and _replaces(entry, scenes):
            draft.displace(scenes)
            scenes = []
        current = next((other for other in scenes if other.scene == entry.scene), None)
        if not current and not restore and (places := _removals(draft, entry, whole=not scenes)):
            for place in places:
                sightings[place].append(entry.file)
            continue
        rivals = (*displaced.get(entry.digest, ()), *displaced.get(entry.url, ()))
        if old := next((other for other in rivals if _returns(entry, other)), None):
            returned.append(old)
        if current:
            known = expected.get(entry.url, current).absorbing(current).absorbing(old)
            new = replace(
                entry.inheriting(known), slide_id=current.slide_id, scenes=entry.scenes or current.scenes
            )
            draft.write(current if current.coded and _passing(entry, current) else new)
        else:
            draft.write(new := _named(draft, entry, scenes, expected.get(entry.url), old))
        admitted.append(new)
    draft.removals = draft.removals.sighting(sightings)
    if ids := set(map(id, returned)):
        left = tuple(entry for entry in draft.removals.displaced if id(entry) not in ids)
        draft.removals = replace(draft.removals, displaced=left)
    return admitted


def _trimmed(entry: Entry) -> Entry:
    """Only a file that may have been cut short needs its head remembered."""
    return entry if entry.state in ("failed", "partial") else replace(entry, head="")


def _replaces(entry: Entry, scenes: Sequence[Entry]) -> bool:
    """Whether the file turned out to hold other tissue than its slides'."""
    old = next((other for other in scenes if other.scene == entry.scene), scenes[0])
    changed = old.stamp != entry.stamp and compare(old, entry) is False
    return changed and bool(old.width_px) and not same_tiles(old, entry)


def _passing(entry: Entry, current: Entry) -> bool:
    """Whether a failure says nothing against the codes that the slide already has."""
    return (
        entry.state == "failed"
        and not entry.settled_by
        and (entry.stamp == current.stamp or not entry.width_px)
    )


def _removals(draft: Draft, entry: Entry, whole: bool) -> list[int]:
    """The removals of this scene, or with `whole` of its file too."""
    scenes = (entry.scene, None) if whole else (entry.scene,)
    return [p for p in draft.removals.matching(entry.file) if draft.removals.slides[p].scene in scenes]


def _returns(entry: Entry, old: Entry) -> bool:
    same = compare(old, entry) or (old.url == entry.url and same_tiles(old, entry))
    return old.scene == entry.scene and bool(same)


def _named(
    draft: Draft, entry: Entry, scenes: Sequence[Entry], expected: Entry | None, old: Entry | None
) -> Entry:
    """A new slide, with what the plan, its file's other scenes or its earlier life say of it."""
    known = (expected or (scenes[0] if scenes else entry)).absorbing(old)
    file_id = scenes[0].file_id if scenes else (old and old.file_id) or known.file_id
    if not scenes and entry.url and _taken(draft, file_id):
        file_id = known.file_id
        if _taken(draft, file_id):
            file_id = assign_ids([entry.url], draft.entries().values())[entry.url]
    slide_id = scene_id(file_id, entry.scene) if entry.scenes > 1 else file_id
    while entry.url and draft.get(slide_id):
        slide_id += "~"
    return replace(entry.inheriting(known), slide_id=slide_id).with_barcode_patient()


def _taken(draft: Draft, file_id: str) -> bool:
    return any(map(draft.get, (file_id, scene_id(file_id, 0), scene_id(file_id, 1))))
