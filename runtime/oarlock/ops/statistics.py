"""Spread, medians, counts and norms of differences."""

__all__: list[str] = []
