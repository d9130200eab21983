"""Recorded programs. Nothing here is public yet."""
