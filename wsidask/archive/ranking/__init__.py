"""From a query to its hits: who may answer, in which order, and how strongly."""
