"""Conformance suite: one set of tests for both oarlock and PaddlePaddle 3.3.1.

    pytest tests/conformance
    FRAMEWORK=paddle pytest --confcutdir tests/conformance tests/conformance

Tests reach the framework only through the `fw` fixture and its public API. Inputs and
weights come from seeded NumPy; expected values are literals, NumPy formulas or finite
differences. A test of an error asks only that some exception is raised.
"""
