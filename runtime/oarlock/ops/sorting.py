"""Order values, and look them up."""

__all__: list[str] = []
