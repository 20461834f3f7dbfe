"""Marked codes in, a linear classifier out; and that classifier over shards. No I/O."""
