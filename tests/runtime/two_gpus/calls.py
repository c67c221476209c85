"""Runs jit's real binaries on the stand-in of runtime.cpp, whose path is the argument, with a stand-in for CuPy."""

import contextlib
import ctypes
import gc
import sys
import types

import dace
import numpy as np
import pytest

from libnodes import jit

runtime = ctypes.CDLL(sys.argv[1], mode=ctypes.RTLD_GLOBAL)


def written_by(function, kind, *arguments):
    value = kind()
    function(ctypes.byref(value), *arguments)
    return value.value


def current_device():
    return written_by(runtime.cudaGetDevice, ctypes.c_int)


def counter(name):
    return ctypes.c_int.in_dll(runtime, name).value


@contextlib.contextmanager
def device(number):
    before = current_device()
    runtime.cudaSetDevice(number)
    try:
        yield
    finally:
        runtime.cudaSetDevice(before)


def current_stream(number=None):
    with device(current_device() if number is None else number):
        address = written_by(runtime.cudaStreamCreateWithFlags, ctypes.c_void_p, 0)
    return types.SimpleNamespace(ptr=address, is_capturing=lambda: False)


class Array:
    def __init__(self, shape, dtype=np.float64):
        address = written_by(runtime.cudaMalloc, ctypes.c_void_p, ctypes.c_size_t(8 * shape[0]))
        self.data = types.SimpleNamespace(ptr=address, device_id=current_device())
        self.host = np.ctypeslib.as_array((ctypes.c_double * shape[0]).from_address(address))
        for name in ("dtype", "shape", "strides", "ndim", "size", "itemsize"):
            setattr(self, name, getattr(self.host, name))


def array_on(number):
    with device(number):
        array = Array((4,))
    array.host[:] = np.arange(4) + number
    return array


def copies(size_of_temporary, storage):
    """From `a` through a temporary on the GPU into `b` and the result. It has no kernel."""
    sdfg = dace.SDFG("copies")
    for name in ("a", "b", "__return"):
        sdfg.add_array(name, (4,), dace.float64, storage)
    sdfg.add_array("t", (size_of_temporary,), dace.float64, dace.StorageType.GPU_Global, transient=True)
    sdfg.arg_names, state = ["a", "b"], sdfg.add_state()
    temporary = state.add_access("t")
    state.add_nedge(state.add_read("a"), temporary, dace.Memlet("t[0:4]"))
    for name in ("b", "__return"):
        state.add_nedge(temporary, state.add_write(name), dace.Memlet("t[0:4]"))
    return jit(sdfg)


cuda = types.SimpleNamespace(
    Device=device, get_current_stream=current_stream, runtime=types.SimpleNamespace(getDevice=current_device)
)
sys.modules["cupy"] = types.SimpleNamespace(ndarray=Array, empty=Array, cuda=cuda)

functions = [copies(size, dace.StorageType.GPU_Global) for size in (5, 6)]
for function in functions:
    for callers, number in [(0, 0), (0, 1), (1, 0), (1, 1), (0, 1)]:
        with device(callers):
            a = array_on(number)
            result = function(a, array_on(number))
            assert (current_device(), result.data.device_id) == (callers, number)
            assert (result.host == a.host).all()
    with pytest.raises(ValueError, match="a is on GPU 0, b is on GPU 1"):
        function(array_on(0), array_on(1))
assert counter("pools") == 2 and counter("copies") > 20, "each GPU has one pool, which the programs share"

from_host = copies(5, dace.StorageType.Default)
for callers in (1, 0, 1):
    with device(callers):
        assert (from_host(np.ones(4), np.zeros(4)) == 1).all() and current_device() == callers

with device(1):
    del function, functions, from_host
    gc.collect()
    assert current_device() == 1
assert counter("misplaced") == 0
