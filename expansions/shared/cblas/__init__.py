"""Backends that speak CBLAS."""
