"""The old name of `wsidask.slides.rgb`, until its last importer has moved."""

from wsidask.slides.rgb import Pixels, resample, white

__all__ = ["Pixels", "resample", "white"]
