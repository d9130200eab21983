"""Compiled loops on plain NumPy arrays: faster routes to ops that are already defined. Internal.

Each entry point checks its arrays, and returns None to leave a call that it does not serve to the reference.
"""
