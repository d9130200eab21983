"""Tensors, ops and the graph that joins them. Internal: nothing here is public under this path."""
