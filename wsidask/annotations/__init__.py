"""Regions drawn in QuPath, ASAP, ImageScope, HALO or the Digital Slide Archive, in level-0 pixels."""

from wsidask.annotations.files import Annotation, annotated_name, joined, read_annotations
from wsidask.annotations.shapes import MAX_COORDINATE_PX

__all__ = ["MAX_COORDINATE_PX", "Annotation", "annotated_name", "joined", "read_annotations"]
