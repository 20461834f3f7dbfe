"""Ways to look at results: a report, a notebook display, GeoJSON, a sheet of masks and the viewer."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wsidask.views.geojson import to_geojson, write_geojson
    from wsidask.views.masks import write_masks
    from wsidask.views.pages import archive_html
    from wsidask.views.report import hits_html, write_report
    from wsidask.views.viewer import serve

_HOMES = {
    "archive_html": "pages",
    "hits_html": "report",
    "serve": "viewer",
    "to_geojson": "geojson",
    "write_geojson": "geojson",
    "write_masks": "masks",
    "write_report": "report",
}
__all__ = ["archive_html", "hits_html", "serve", "to_geojson", "write_geojson", "write_masks", "write_report"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
