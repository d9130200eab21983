"""Running sums, products and differences along an axis."""

__all__: list[str] = []
