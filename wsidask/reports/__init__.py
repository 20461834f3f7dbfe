"""Results as documents: the HTML report, notebook displays and GeoJSON for QuPath."""
