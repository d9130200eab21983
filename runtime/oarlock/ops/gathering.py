"""Read and write the elements that an index tensor picks."""

__all__: list[str] = []
