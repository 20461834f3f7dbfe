"""Sorting a file's images into scenes, levels and focal planes.

A scene is one separately scanned region. Its images of one size are focal planes, and its sizes are levels.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from wsidask.errors import SlideError
from wsidask.slides.level import LazyLevel, Level, downsample_between
from wsidask.slides.probes import sharpest, show_same_tissue

MAX_SCENES = 500
FOCUS_SHOWS_BELOW = 16
"""At this downsample and beyond, all focal planes look alike."""

_MAX_COMPARISONS = 8
_PICTURE_PIXELS = 1 << 22
_MACRO_MPP = 4


@dataclass(eq=False)
class Image:
    """One focal plane at one size, as a file stores it."""

    size: tuple[int, int]
    tile: tuple[int, int]
    open: Callable[[], Level]
    stated_downsample: tuple[float, float] | None = None

    @cached_property
    def level(self) -> Level:
        return self.open()

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def downsample_from(self, full: Image) -> tuple[float, float] | None:
        return self.stated_downsample or downsample_between(full.size, self.size, self.tile)


@dataclass(eq=False)
class Scene:
    images: list[Image]
    """One of full size comes first."""
    mpp: float | None = None
    is_reduced: bool = False
    """Whether the file calls it a smaller copy of another image. Such a one is never a scene of its own."""
    objective: float | None = None
    """The magnification of the lens."""

    def levels(self) -> list[Level]:
        """The pyramid, finest first. A level of several focal planes reads the sharpest."""
        full, by_size = self.images[0], defaultdict(list)
        for image in sorted(self.images, key=lambda image: -image.size[0]):
            by_size[image.size, image.downsample_from(full)].append(image)
        levels: list[Level] = []
        depth = sum(image.size == full.size for image in self.images)
        for (size, downsample), images in by_size.items():
            if not downsample or (levels and downsample[0] <= 1.05 * levels[-1].downsample[0]):
                continue
            if levels and len(images) < depth and downsample[0] < FOCUS_SHOWS_BELOW:
                continue  # It may lack the sharp plane.
            planes = [image.level for image in images]
            levels.append(LazyLevel(*size, partial(sharpest, planes)) if len(planes) > 1 else planes[0])
            levels[-1].downsample = downsample
        return levels


type Verdict = Callable[[Scene, Scene], bool | None]
"""Whether a file's headers put two parts in one scene, or None if they leave it open."""


def joined(parts: Sequence[Scene], verdict: Verdict) -> list[Scene]:
    """The scenes that these parts make, which come largest first. What headers leave open, pixels settle."""
    scenes: list[Scene] = []
    for part in parts:
        image = part.images[0]
        fitting = [scene for scene in scenes if image.downsample_from(scene.images[0])]
        hosts = [scene for scene in fitting if verdict(scene, part) is not False]
        if len(hosts) == 1 and verdict(hosts[0], part):
            hosts[0].images += part.images
        elif host := next((s for s in _likeliest(hosts, image) if _shows(s, image)), None):
            host.images += part.images
        elif not (scenes and part.is_reduced):
            scenes.append(part)
        if len(scenes) > MAX_SCENES:
            raise SlideError(f"the file holds over {MAX_SCENES} separate images; save them in several files")
    return scenes


def without_snapshots(scenes: Sequence[Scene]) -> list[Scene]:
    """Leaves out what may be a label or a macro that the file does not name as such."""
    main = scenes[0]

    def is_scan(scene: Scene) -> bool:
        if scene.mpp:
            return scene.mpp < max(_MACRO_MPP, 2 * (main.mpp or 0))
        area, main_area = scene.images[0].area, main.images[0].area
        return area == main_area or area > _PICTURE_PIXELS or (not main.mpp and 8 * area > main_area)

    return [main, *filter(is_scan, scenes[1:])]


def pick[T](scenes: Sequence[T], number: int) -> T:
    if not 0 <= number < len(scenes):
        raise SlideError(f"the file has no scene {number + 1}, but only {len(scenes)}; index it again")
    return scenes[number]


def _likeliest(hosts: Sequence[Scene], image: Image) -> Sequence[Scene]:
    """Files keep order: a focal plane follows its scene, and a level goes to the first that lacks it."""
    if hosts and hosts[-1].images[0].size == image.size:
        return hosts[:-3:-1]
    return sorted(hosts, key=lambda host: any(i.size == image.size for i in host.images))[:_MAX_COMPARISONS]


def _shows(scene: Scene, image: Image) -> bool:
    larger = [other for other in scene.images if other.area >= image.area and image.downsample_from(other)]
    nearest = min(reversed(larger or scene.images[:1]), key=lambda other: other.area)
    try:
        return show_same_tissue(nearest.level, image.level, image.downsample_from(nearest) or (1, 1))
    except SlideError:
        return False  # As a scene of its own it fails with its reason.
