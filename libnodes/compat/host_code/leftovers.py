"""Frees the temporaries of a program that fails or returns early. DaCe frees each only at the end of its scope."""

from __future__ import annotations

import re

from .. import hooks

_ON_HOST = r"""\g<0>
libnodes::hold(\1, [=] { dace::aligned_delete_array(\1, \2); });"""
# DaCe would run on without the memory. After the wait, the driver can take back what our pool has freed.
_CHECKED = r"""{
gpuError_t __ln_status = (\1);
if (__ln_status == \2ErrorMemoryAllocation) {
(void)\2GetLastError(), (void)\2DeviceSynchronize(), libnodes::process->make_room();
__ln_status = (\1);
}
if (__ln_status == \2ErrorMemoryAllocation && libnodes::may_throw()) (void)\2GetLastError(), throw std::bad_alloc();
DACE_GPU_CHECK(__ln_status);
}"""
_ON_GPU = _CHECKED + r"\nlibnodes::hold(\3, [=] { DACE_GPU_CHECK(\2Free(\3)); });"
_REWRITES = {
    r"dace::aligned_delete_array\((.*), \d+\);": r"libnodes::forget(\1); \g<0>",
    r"DACE_GPU_CHECK\((?:cuda|hip)Free\((.*)\)\);": r"libnodes::forget(\1); \g<0>",
    r"^ *(\w+) = dace::aligned_new_array<.*, (\d+)\);": _ON_HOST,
    r"^ *DACE_GPU_CHECK\(((cuda|hip)Malloc\(\(void\*\*\)&(\w+), .*\))\);": _ON_GPU,
    r"^ *DACE_GPU_CHECK\(((cuda|hip)Malloc(?:Host|Async|(?=\(\(void\*\*\)&__state))\(.*\))\);": _CHECKED,
}
#: A line that gives memory to a plain variable, however it goes on.
_ALLOCATION = re.compile(
    r"^ *(?:(\w+) = dace::aligned_new|DACE_GPU_CHECK\(\w+Malloc\(\(void\*\*\)&(\w+),)", re.MULTILINE
)


def tracked(code: str) -> str:
    """DaCe's code, with each allocation and release reported to failures.h. Persistent arrays are not held."""
    allocated = {on_host or on_gpu for on_host, on_gpu in _ALLOCATION.findall(code)}
    for pattern, replacement in _REWRITES.items():
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    if missed := allocated - set(re.findall(r"libnodes::hold\((\w+),", code)):
        raise hooks.unexpected(f"the allocation of {min(missed)}")
    return code
