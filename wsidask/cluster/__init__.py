"""Ingest and search on Dask. Modules that need Dask import it themselves, so the rest stay light."""
