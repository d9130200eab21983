"""Products over named or numbered axes."""

__all__: list[str] = []
