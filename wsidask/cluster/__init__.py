"""Only what needs Dask: connecting, running tasks, shards that stay on workers, and queries across them."""
