"""Ways to look at an archive and its results: the viewer, the sheet of masks, reports and GeoJSON."""

from wsidask.reports.geojson import to_geojson, write_geojson
from wsidask.reports.pages import archive_html
from wsidask.reports.report import hits_html, write_report
from wsidask.views.masks import write_masks
from wsidask.views.viewer import serve

__all__ = ["archive_html", "hits_html", "serve", "to_geojson", "write_geojson", "write_masks", "write_report"]
