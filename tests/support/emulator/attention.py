"""Registers `emulated` for attention, which runs the GPU's kernel on the host. Import it only in a child process."""

from libnodes_expansions.cuda.attention import KernelAttention

from libnodes import attention
from libnodes.extend import register

from .generated import Emulator


class Emulated(KernelAttention):
    name, memory, environments = "emulated", "host", [Emulator]


register(attention, Emulated())
