"""Examples that come as files: annotations that are named like their slides, and folders."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

from wsidask.archive.version import Version
from wsidask.errors import InputError
from wsidask.labels import Labels, annotations_by_slide
from wsidask.progress import some
from wsidask.region import Region
from wsidask.storage import Location, locate, public_url, retrying
from wsidask.tables.values import fold

if TYPE_CHECKING:
    from wsidask.annotations import Annotation

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")

type _Drawn = Mapping[str, Sequence[Annotation]]


class Given(NamedTuple):
    """One example, before its codes are known."""

    example: Any
    like: bool
    drawn: bool = False
    """Whether it is one of the regions of an annotation file, some of which may lie on glass."""


def expand_files(
    source: Version, like: Sequence[Any], unlike: Sequence[Any], label: str | None
) -> list[Given]:
    """Each example on its own, the like ones first.

    In the annotation files among `like`, the regions of class `label` are like and those of other classes
    are unlike. If no file has another class, the tissue outside those regions is.
    """
    given, drawn = _expand(source, like, True)
    if label is not None:
        given += _by_label(source, drawn, label)
    elif len(classes := {fold(r.label) for regions in drawn.values() for r in regions if r.label}) > 1:
        raise InputError(f"the like annotations are of {some(sorted(classes))}; choose one with --label")
    else:
        given += _each(drawn, True)
    others, drawn = _expand(source, unlike, False)
    return sorted([*given, *others, *_each(drawn, False)], key=lambda one: not one.like)


def _expand(source: Version, examples: Sequence[Any], like: bool) -> tuple[list[Given], _Drawn]:
    """The examples that need no more than resolving, and the annotations by slide."""
    given, drawn = [], dict[str, list["Annotation"]]()
    for example in examples:
        is_path = isinstance(example, str | PathLike) and example not in source.snapshot.by_id
        if is_path and (pictures := _pictures(source, example)) is not None:
            given += [Given(picture, like) for picture in pictures]
        elif is_path:
            found = annotations_by_slide(example, source.snapshot.by_id, source.slide_options)
            for slide_id, regions in found.items():
                drawn.setdefault(slide_id, []).extend(regions)
        else:
            given.append(Given(example, like))
    return given, drawn


def _pictures(source: Version, location: Location) -> list[Location] | None:
    """A file, or the pictures in a folder. None for an annotation file, or a folder that has any."""
    from wsidask.annotations import annotated_name

    fs, path = locate(location, source.slide_options)
    if str(location).lower().endswith(_PICTURES) or not retrying(lambda: fs.isdir(path), location):
        return None if annotated_name(path) else [location]
    names = [name for name in retrying(lambda: fs.find(path), location) if "/." not in name[len(path) :]]
    if any(map(annotated_name, names)):
        return None
    if not (pictures := [name for name in names if name.lower().endswith(_PICTURES)]):
        raise InputError(f"{public_url(location)} holds no picture and no annotation file")
    return [fs.unstrip_protocol(name) for name in pictures]


def _each(drawn: _Drawn, like: bool) -> Iterator[Given]:
    for slide_id, regions in drawn.items():
        for region in regions:
            yield Given(Region(slide_id, annotation=region), like, drawn=True)


def _by_label(source: Version, drawn: _Drawn, label: str) -> Iterator[Given]:
    """One example for each class on each slide. Where regions overlap, the smaller holds."""
    import shapely

    classes = {region.label for regions in drawn.values() for region in regions if region.label}
    if fold(label) not in map(fold, classes):
        missing = "--like names no annotation file that exists and has classes"
        known = f"they have {some(sorted(classes))}" if classes else missing
        raise InputError(f"no annotation has the class {label!r}; {known}")
    classed = {slide_id: [r for r in regions if r.label] for slide_id, regions in drawn.items()}
    for slide_id, regions in drawn.items():
        entry = source.snapshot.by_id[slide_id]
        areas: dict[str, Any] = dict(Labels(regions=classed).areas(slide_id, entry.origin_px))
        if len(set(map(fold, classes))) == 1:
            outlined = shapely.union_all([region.on(entry.origin_px) for region in regions])
            areas[""] = shapely.box(0, 0, entry.width_px, entry.height_px).difference(outlined)
        for name, area in areas.items():
            if area.area:
                yield Given(Region(slide_id, polygon=area, name=name), fold(name) == fold(label), drawn=True)
