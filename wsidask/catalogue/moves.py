"""Which tissue each listed file holds: that of its slide, of one that moved, of a removed one, or new."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from posixpath import basename

from msgspec.structs import replace

from wsidask.catalogue.cases import is_copy
from wsidask.catalogue.catalogue import Draft
from wsidask.catalogue.content import Listed, compare
from wsidask.catalogue.entry import Entry
from wsidask.catalogue.names import assign_ids, ends, taken_ids
from wsidask.catalogue.packed import Entries

type Scenes = list[Entry]
"""The slides of one file."""


@dataclass
class Whereabouts:
    """What became of the listed files, and of the slides that were not where they had been."""

    relinked: list[Entry] = field(default_factory=list)
    vanished: list[Entry] = field(default_factory=list)
    overwritten: list[Entry] = field(default_factory=list)
    withheld: list[Listed] = field(default_factory=list)
    barred: list[Entry] = field(default_factory=list)
    """New files that the table gives to removed patients."""
    presumed: dict[str, list[int]] = field(default_factory=dict)
    """By URL, the removals that keep a coming file out unless the table gives it to another patient."""


def holds(file: Listed, scenes: Scenes) -> bool | None:
    """Whether a file holds these slides' tissue. None if nothing tells."""
    verdicts = [file.same_codes.get(entry.key, compare(entry, file)) for entry in scenes]
    return False if False in verdicts else True in verdicts or None


def follow_files(draft: Draft, files: Sequence[Listed], gone: Collection[str], restore: bool) -> Whereabouts:
    """Put each slide where its tissue is, and name the files that are new. `gone` are URLs with no file."""
    found = Whereabouts()
    lost = {url: scenes for url in sorted(gone) if (scenes := draft.at(url))}
    strangers = []
    for file in files:
        if not file.digest and draft.before.ids_by_url.get(file.url):
            continue  # It is unchanged, or cannot be read.
        scenes = draft.at(file.url)
        if scenes and _stays(draft, file, scenes):
            continue
        if scenes:
            lost[file.url] = scenes
        if file.wanted:
            strangers.append(file)

    moved = _relink(draft, lost, strangers, found)
    _merge_doubles(draft, lost, found)
    strangers = [file for file in strangers if file.url not in moved]
    if restore:
        draft.removals = draft.removals.restoring(strangers + _incomplete(draft, files))
    new = strangers if restore else _unremoved(draft, strangers, found)
    # What never opened has no tissue to belong to, so its id and its row stay with its path.
    retried = {file.url for file in new if file.url in lost and not lost[file.url][0].width_px}
    new = [file for file in new if file.url not in retried]
    taken_over = moved | {file.url for file in new}
    for url, scenes in lost.items():
        if url not in retried:
            (found.overwritten if url in taken_over else found.vanished).extend(scenes)
    withheld = {file.url for file in found.withheld}
    for entry in found.vanished:
        draft.write(replace(entry, path_taken=entry.url in withheld))
    draft.displace(found.overwritten)
    _name(draft, new)
    return found


def _stays(draft: Draft, file: Listed, scenes: Scenes) -> bool:
    """Whether a file still holds its slides, as it is taken to until it is shown not to."""
    if same := holds(file, scenes):
        for entry in scenes if file.wanted else ():
            draft.write(replace(entry.found_in(file), stamp=entry.stamp))
    return bool(same) or (same is None and scenes[0].digest == file.digest)


def _relink(draft: Draft, lost: dict[str, Scenes], files: Iterable[Listed], found: Whereabouts) -> set[str]:
    """Pair lost slides with the files that hold them, and return those files' URLs.

    Among identical files, those that kept their names are paired first, with the oldest ids.
    Those at the paths of removed slides come last.
    """
    by_digest = defaultdict(list)
    for scenes in sorted(lost.values(), key=_depth):
        by_digest[scenes[0].digest].append(scenes)
    likenesses = {(scenes[0].digest, basename(url)) for url, scenes in lost.items()}

    def turn(file: Listed) -> tuple[bool, bool]:
        return bool(draft.removals.named(file.url)), (file.digest, basename(file.url)) not in likenesses

    moved = set()
    for file in sorted(files, key=turn):
        if twins := [s for s in by_digest.get(file.digest, ()) if s[0].url in lost and holds(file, s)]:
            scenes = max(twins, key=lambda twin: basename(twin[0].url) == basename(file.url))
            del lost[scenes[0].url]
            moved.add(file.url)
            for entry in scenes:
                draft.write(entry.found_in(file))
            found.relinked += scenes
    return moved


def _merge_doubles(draft: Draft, lost: dict[str, Scenes], found: Whereabouts) -> None:
    """What is known of a lost slide passes to its copy, as after a move by copying with a run half way."""
    digests = {scenes[0].digest for scenes in lost.values() if scenes[0].coded}
    lost_ids = {entry.slide_id for scenes in lost.values() for entry in scenes}
    copies: dict[str, dict[str, Scenes]] = defaultdict(lambda: defaultdict(list))
    for entry in draft.entries().values() if digests else ():
        if entry.digest in digests and entry.slide_id not in lost_ids:
            copies[entry.digest][entry.url].append(entry)
    erased = set()
    for scenes in sorted(lost.values(), key=_depth):
        for url, copy in copies[scenes[0].digest].items():
            pairs = [(e, c) for e in scenes for c in copy if is_copy(e, c) and e.agrees(c)]
            if not len(pairs) == len(scenes) == len(copy):
                continue
            later = basename(url) == basename(scenes[0].url) and _depth(scenes) < _depth(copy)
            if later or (scenes[0].described and not copy[0].described):
                draft.erase(copy)
                erased |= {entry.slide_id for entry in copy}
                merged = [entry.absorbing(double).found_in(double.file) for entry, double in pairs]
                found.relinked += lost.pop(scenes[0].url)
            else:
                merged = [double.absorbing(entry) for entry, double in pairs]
            copies[scenes[0].digest][url] = merged
            for entry in merged:
                draft.write(entry)
            break
    found.relinked = [entry for entry in found.relinked if entry.slide_id not in erased]


def _incomplete(draft: Draft, files: Sequence[Listed]) -> list[Listed]:
    """The listed files of which the archive has some scenes, but not all."""
    listed = (scenes for file in files if file.wanted and (scenes := draft.at(file.url)))
    return [scenes[0].file for scenes in listed if len(scenes) < scenes[0].scenes]


def _unremoved(draft: Draft, files: Iterable[Listed], found: Whereabouts) -> list[Listed]:
    """The files that removals do not wholly keep out."""
    removals, left = draft.removals, []
    sightings = defaultdict(list)
    for file in files:
        places = removals.matching(file)
        sure = [place for place in places if not removals.slides[place].presumed(file)]
        for place in places if file.digest else ():
            if removals.slides[place].digest:
                sightings[place].append(file)
        if not removals.scenes_left(sure):
            found.withheld.append(file)
            continue
        if places and not sure:
            found.presumed[file.url] = places
        left.append(file)
    draft.removals = removals.sighting(sightings)
    return left


def _name(draft: Draft, files: Sequence[Listed]) -> None:
    """A file that holds a displaced slide is that slide again. Any other is named after its URL."""
    if not files:
        return
    entries = draft.entries().values()
    taken, by_digest, by_url = taken_ids(entries), defaultdict(list), {}
    for entry in draft.removals.displaced:
        by_digest[entry.digest].append(entry)
        by_url[entry.url] = entry
    returned = {
        file.url: entry for file in files for entry in by_digest.get(file.digest, ()) if holds(file, [entry])
    }
    freed = {f.url: e for f in files if (e := by_url.get(f.url)) and ends(f.url, e.file_id)}
    reused = {}
    for url, entry in (*returned.items(), *freed.items()):
        if url not in reused and entry.file_id and entry.file_id not in taken:
            reused[url] = Entry(slide_id=entry.file_id, url=url, state="failed")
            taken.add(entry.file_id)
    names = {file.url: file.name for file in files if file.name}
    named = Entries(draft.entries().packed.items())
    named.update((entry.slide_id, entry) for entry in reused.values())
    for url, slide_id in assign_ids((f.url for f in files), named.values(), names).items():
        entry = Entry(slide_id=slide_id, url=url, state="failed")
        if old := returned.get(url):
            entry = replace(entry.absorbing(old), former_urls=old.moved_to(url).former_urls)
        draft.coming[url] = entry.with_barcode_patient()


def _depth(scenes: Scenes) -> int:
    """Of two namesakes, the later has more folders in its id."""
    return scenes[0].slide_id.count("/")
