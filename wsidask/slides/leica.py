"""Leica SCN: scanned regions at their places on the whole glass, which is how OpenSlide counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wsidask.errors import SlideError
from wsidask.slides import resolution
from wsidask.slides.codecs import NOT_RGB
from wsidask.slides.level import Collage, Level
from wsidask.slides.scenes import Image, Scene, pick
from wsidask.slides.slide import Slide


class _Region(NamedTuple):
    levels: list[Level]
    nm_per_px: float
    corner_nm: tuple[int, int]


def open_leica(xml: str, image_at: Callable[[int], Image], scene: int) -> Slide:
    """One region. Others of its magnification show in pictures of the glass, but give it no tiles."""
    from defusedxml import ElementTree

    glass: Any = ElementTree.fromstring(xml).find("{*}collection")
    glass_nm = int(glass.get("sizeX")), int(glass.get("sizeY"))
    regions = []
    for image in glass.iterfind("{*}image"):
        view = image.find("{*}view").attrib
        is_macro = (int(view["sizeX"]), int(view["sizeY"])) == glass_nm
        if not is_macro and image.findtext(".//{*}illuminationSource", "brightfield") == "brightfield":
            images = [image_at(int(plane.get("ifd"))) for plane in image.iterfind(".//{*}dimension")]
            levels = Scene(sorted(images, key=lambda image: -image.area)).levels()
            corner_nm = int(view["offsetX"]), int(view["offsetY"])
            regions.append(_Region(levels, int(view["sizeX"]) / levels[0].width_px, corner_nm))
    if not regions:
        raise SlideError(NOT_RGB.format("no brightfield scan besides its overview"))
    own = pick(regions, scene)
    alike = [region for region in regions if math.isclose(region.nm_per_px, own.nm_per_px, rel_tol=0.02)]
    nm_per_px = alike[0].nm_per_px
    shown = [*(region for region in alike if region is not own), own]
    left, top = (int(min(region.corner_nm[axis] for region in alike) / nm_per_px) for axis in (0, 1))
    levels = [_collage(shown, level.downsample, nm_per_px, glass_nm) for level in own.levels]
    return Slide("leica", levels, resolution.microns(nm_per_px, unit="nm"), (left, top), len(regions))


def _collage(
    regions: Sequence[_Region], downsample: tuple[float, float], nm_per_px: float, glass_nm: tuple[int, int]
) -> Level:
    x_nm, y_nm = nm_per_px * downsample[0], nm_per_px * downsample[1]
    placed = [
        (level, int(region.corner_nm[0] / x_nm), int(region.corner_nm[1] / y_nm))
        for region in regions
        for level in region.levels
        if math.isclose(level.downsample[0], downsample[0], rel_tol=0.02)
    ]
    collage = Collage(math.ceil(glass_nm[0] / x_nm), math.ceil(glass_nm[1] / y_nm), placed)
    collage.downsample = downsample
    return collage
