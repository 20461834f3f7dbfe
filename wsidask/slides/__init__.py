"""From a URL to tissue tiles: discovery, readers, resolution, byte ranges and the tissue mask."""

from wsidask.slides.discovery import SLIDE_SUFFIXES, discover, stat
from wsidask.slides.files import SlideFile
from wsidask.slides.fingerprint import digest
from wsidask.slides.formats import image_slide, open_slide
from wsidask.slides.rgb import Pixels, white
from wsidask.slides.slide import Slide
from wsidask.slides.tiling import Estimate, Tiling

__all__ = [
    "SLIDE_SUFFIXES",
    "Estimate",
    "Pixels",
    "Slide",
    "SlideFile",
    "Tiling",
    "digest",
    "discover",
    "image_slide",
    "open_slide",
    "stat",
    "white",
]
