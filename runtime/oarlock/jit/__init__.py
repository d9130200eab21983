"""Compiling functions and layers, and saving them without their source."""

from ._load import TranslatedLayer, load
from ._save import save
from ._static_function import enable_to_static, not_to_static, to_static

__all__ = ["TranslatedLayer", "enable_to_static", "load", "not_to_static", "save", "to_static"]
