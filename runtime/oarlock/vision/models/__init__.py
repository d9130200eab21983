"""Image classifiers."""

__all__: list[str] = []
