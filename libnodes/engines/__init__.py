"""Turns plans into calls to an engine, which is a backend's C++ object that runs their steps."""
