"""Compiled functions over arrays and scalars."""
