"""Transformations of whole graphs."""
