"""The public objects, which join slides, encoding, search, the store and the cluster."""
