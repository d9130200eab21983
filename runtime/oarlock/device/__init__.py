"""Places and their state."""

__all__: list[str] = []
