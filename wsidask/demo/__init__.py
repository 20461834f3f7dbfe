"""A small archive of synthetic slides, for trying wsidask and for testing it."""

from wsidask.demo.drawing import DemoArchive, draw_archive, draw_tissue, write_slide
from wsidask.demo.tissues import TISSUES

__all__ = ["TISSUES", "DemoArchive", "draw_archive", "draw_tissue", "write_slide"]
