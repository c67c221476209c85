"""Runs the conformance matrix of cuFFT, given stand-ins for the runtime, for cuFFT and for our kernels."""

import ctypes
import re
import sys
import types

from libnodes_expansions.cufft import cuFFT
from libnodes_expansions.shared.gpu import CudaRuntime

from libnodes.extend import Installation
from libnodes.testing import assert_conforms, fft_cases

runtime, library, kernels, step = sys.argv[1:]
ctypes.CDLL(runtime, mode=ctypes.RTLD_GLOBAL)


class OnDevice:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__

    def get(self):
        return self.array


idle = types.SimpleNamespace(synchronize=lambda: None, is_capturing=lambda: False)
cuda = types.SimpleNamespace(Device=lambda: idle, get_current_stream=lambda: idle)
sys.modules["cupy"] = types.SimpleNamespace(asarray=OnDevice, ndarray=OnDevice, cuda=cuda)
cuFFT.find = lambda: Installation(library)
CudaRuntime.builder = lambda: lambda source: kernels

cases = fft_cases()
along_columns = [case for case in cases if "(12, 9)[0]-complex64-CCC" in case.name]
long_and_real = [case for case in cases if re.match(r"I?RFFT.*(129|262)", case.name)][::5]
assert_conforms("cuFFT", [*along_columns, *long_and_real, *cases[:: int(step)]], gpu=True)
made, most_alive, interleaved = (
    ctypes.c_int.in_dll(ctypes.CDLL(library), name).value for name in ("made", "most_alive", "interleaved")
)
assert made > 33 >= most_alive and interleaved, (made, most_alive, interleaved)
