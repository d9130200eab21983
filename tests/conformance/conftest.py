import importlib
import os

import pytest


@pytest.fixture(scope="session")
def fw():
    """The framework under test, named by the FRAMEWORK environment variable."""
    return importlib.import_module(os.environ.get("FRAMEWORK", "oarlock"))
