"""Frees the temporaries of a program that fails or returns early. DaCe frees each only at the end of its scope."""

from __future__ import annotations

import re

_REWRITES = {
    r"dace::aligned_delete_array\((.*), \d+\);": r"libnodes::forget(\1); \g<0>",
    r"DACE_GPU_CHECK\((?:cuda|hip)Free\((.*)\)\);": r"libnodes::forget(\1); \g<0>",
    r"^ *(\w+) = dace::aligned_new_array<.*, (\d+)\);": (
        "\\g<0>\nlibnodes::hold(\\1, [=] { dace::aligned_delete_array(\\1, \\2); });"
    ),
    r"^ *DACE_GPU_CHECK\((cuda|hip)Malloc\(\(void\*\*\)&(\w+), .*\)\);": (
        "\\g<0>\nlibnodes::hold(\\2, [=] { DACE_GPU_CHECK(\\1Free(\\2)); });"
    ),
}


def tracked(code: str) -> str:
    """DaCe's code, with each allocation and release reported to failures.h. Persistent arrays are not held."""
    for pattern, replacement in _REWRITES.items():
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    return code
