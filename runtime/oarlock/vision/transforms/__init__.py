"""Changes to images on their way into a batch."""

__all__: list[str] = []
