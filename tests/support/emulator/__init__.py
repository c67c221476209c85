"""Runs the source of the GPU routines on the CPU, under AddressSanitizer. cuda_runtime.h explains how."""

import os
import subprocess
from pathlib import Path

import numpy as np
from libnodes_expansions.shared import counting

from libnodes.build import toolchain
from libnodes.extend import INCLUDE
from libnodes.planning.systems import Systems
from libnodes.planning.traversal import Binning, PartialSorting, Selection

_FLAGS = [
    *("-std=c++20", "-O0", "-fno-strict-aliasing", "-fcf-protection=none", "-U_FORTIFY_SOURCE"),
    *("-fsanitize=address,alignment,bounds,shift,signed-integer-overflow", "-fno-sanitize-recover=all"),
    *("--param=asan-stack=0", "-fno-sanitize-address-use-after-scope"),  # ASan cannot follow the fibers' stacks.
]
QUIET = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}


def build(name, folder, wavefront=None, flags=()):
    here, program = Path(__file__).parent, folder / "emulator"
    includes = [f"-I{path}" for path in (here, folder, INCLUDE)]
    platform = ["-D__HIPCC__", f"-DLIBNODES_WAVEFRONT={wavefront}"] if wavefront else []
    command = [toolchain.cxx_compiler(), *_FLAGS, *flags, *platform, *includes, here / name, "-o", program]
    subprocess.run(command, check=True)
    return program


class Emulator:
    """A process that holds these routines. With a wavefront, they are built as for HIP."""

    def __init__(self, routines, folder, wavefront=None):
        self.routines = list(routines)
        (folder / "routines.inc").write_text(",\n".join(self.routines))
        self.program = build("main.cpp", folder, wavefront)
        self.process = None

    def run(self, routine, traversal, buffers, reverse):
        """The buffers after a call, by the names of the traversal's tensors. A solver's result is the last."""
        if self.process is None:
            self.process = subprocess.Popen([self.program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=QUIET)
        request = [_numbers(self.routines.index(routine), reverse, len(buffers))]
        request += [_numbers(buffer.nbytes) + buffer.tobytes() for buffer in buffers.values()]
        self.process.stdin.write(b"".join([*request, _encode(traversal, list(buffers))]))
        self.process.stdin.flush()
        replies = {name: self.process.stdout.read(buffer.nbytes) for name, buffer in buffers.items()}
        if any(len(replies[name]) < buffer.nbytes for name, buffer in buffers.items()):
            self.close()
            raise AssertionError(f"{routine} ended the emulator; see its standard error")
        return {name: np.frombuffer(replies[name], buffer.dtype) for name, buffer in buffers.items()}

    def close(self):
        if self.process:
            self.process.communicate()
        self.process = None


def _encode(traversal, names):
    def loops(nest):
        return [len(nest), *(number for loop in nest[::-1] for number in (loop.extent, *loop.strides, 0)[:4])]

    def pointer(tensor):
        return [names.index(tensor.name), tensor.offset * tensor.dtype.itemsize] if tensor and tensor.name else [-1, 0]

    def matrices(tensor):
        return [*pointer(tensor), *(tensor.strides.get(label, 0) if tensor else 0 for label in t.inner)]

    t = traversal
    if isinstance(t, Binning | PartialSorting):
        single = (number for loop in (t.along(), t.across()) for number in loops([loop])[1:])
        pointers = (number for tensor in [*counting.operands(t), None][:4] for number in pointer(tensor))
        return _numbers(*loops(t.outer_loops()), *single, *pointers)
    if isinstance(t, Systems):
        operands = *matrices(t.output), *matrices(t.source), *matrices(t.sides)
        return _numbers(*loops(t.outer_loops()), t.order, t.columns, *operands)
    mask, step, capacity, count, bound = (
        (t.mask, t.step, t.capacity, t.count, t.bound) if isinstance(t, Selection) else (None, 0, 0, None, None)
    )
    return _numbers(
        *(*loops(t.outer_loops()), *loops(t.inner_loops()), *pointer(t.output), *pointer(t.source)),
        *(*pointer(mask), step, capacity, *pointer(count), *pointer(bound)),
    )


def _numbers(*numbers):
    return np.array(numbers, np.int64).tobytes()
