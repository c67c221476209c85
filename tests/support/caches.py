"""Entries of the cache that need no compiler."""

from libnodes.build import cache

ODD = "é'\"$HOME;\n"  # Names that contain this must stay plain text in a shell and in C++.


def store(number, compiler="c" * 16):
    def build(folder):
        (folder / "built").write_bytes(bytes([number]) * 1000)
        return folder / "built"

    return cache.fetch(cache.digest(number), compiler, build, "a test")
