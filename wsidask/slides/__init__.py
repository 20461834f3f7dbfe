"""From a URL to tissue tiles: discovery, readers, resolution, byte ranges and the tissue mask."""

from wsidask.slides.discovery import Listing, discover, passed_over_text, stat
from wsidask.slides.files import SlideFile
from wsidask.slides.fingerprint import digest
from wsidask.slides.formats import image_slide, open_slide
from wsidask.slides.kinds import SLIDE_SUFFIXES
from wsidask.slides.resolution import report_unused_mpp
from wsidask.slides.rgb import Pixels, white
from wsidask.slides.series import header_names
from wsidask.slides.slide import Slide
from wsidask.slides.tiling import Estimate, Tiling

__all__ = [
    "SLIDE_SUFFIXES",
    "Estimate",
    "Listing",
    "Pixels",
    "Slide",
    "SlideFile",
    "Tiling",
    "digest",
    "discover",
    "header_names",
    "image_slide",
    "open_slide",
    "passed_over_text",
    "report_unused_mpp",
    "stat",
    "white",
]
