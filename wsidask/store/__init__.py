"""The Zarr store: immutable segments and catalogue pages under numbered manifests."""
