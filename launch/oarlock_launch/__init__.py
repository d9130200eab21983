"""The `launch` command. Its options are public, and its modules are not."""

__version__ = "0.1.0"
