"""Frees the temporaries of a program that fails or returns early. DaCe frees each only at the end of its scope."""

from __future__ import annotations

import re

from .. import hooks

_ON_HOST = r"""\g<0>
libnodes::hold(\1, [=] { dace::aligned_delete_array(\1, \2); });"""
# This code checks a GPU allocation; DaCe's own would run on without the memory. On failure it waits for the device, so
# that the driver can take back what our pool has freed, and tries again.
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
#: Matches any line that allocates memory for a plain variable, to detect a form that the rewrites miss.
_ALLOCATION = re.compile(
    r"^ *(?:(\w+) = dace::aligned_new|DACE_GPU_CHECK\(\w+Malloc\(\(void\*\*\)&(\w+),)", re.MULTILINE
)


def tracked(code: str) -> str:
    """Edit DaCe's code so that it reports each allocation and release to failures.h, except for persistent arrays."""
    allocated = {on_host or on_gpu for on_host, on_gpu in _ALLOCATION.findall(code)}
    for pattern, replacement in _REWRITES.items():
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    if missed := allocated - set(re.findall(r"libnodes::hold\((\w+),", code)):
        raise hooks.unexpected(f"the allocation of {min(missed)}")
    return code
