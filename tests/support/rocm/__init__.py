"""A mock ROCm for a machine without a GPU: mocks of its libraries, and our kernels on the emulator."""

import re
import subprocess
from pathlib import Path

from libnodes_expansions.shared import gpu

from libnodes.build import toolchain
from libnodes.extend import INCLUDE

_HERE = Path(__file__).parent
_EMULATOR = _HERE.with_name("emulator")
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", "-fcf-protection=none", "-U_FORTIFY_SOURCE"]
#: The limit for one launch. It is far below AMD's, so that even small steps are split.
MOST_THREADS = 1 << 19


def _compile(*arguments, text=None):
    command = [toolchain.cxx_compiler(), *_FLAGS, *arguments]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def install(root):
    """Fill a folder that ROCM_PATH can name, and return `emulated_kernels`."""
    (lib := root / "lib").mkdir()
    real = [f"-I{path}" for path in gpu.HipRuntime.cmake_includes()]
    _compile("-D__HIP_PLATFORM_AMD__", *real, _HERE / "runtime.cpp", "-o", lib / "libamdhip64.so")
    _compile(f"-I{_EMULATOR}", _HERE / "rocblas.cpp", "-o", lib / "librocblas.so")
    return emulated_kernels(root)


def emulated_kernels(root):
    """The path of one library with the device and all parts, which runs on the host."""
    whole = "".join(gpu.HipRuntime.source(name).text for name in ("device", *gpu.PARTS))
    includes = [f"-I{folder}" for folder in (_EMULATOR, Path(gpu.__file__).parent, INCLUDE)]
    text = _compile("-E", "-D__HIPCC__", "-DLIBNODES_WAVEFRONT=64", *includes, "-xc++", "-", text=whole)
    text = re.sub(r"(\w+(?:<[\w, ]+>)?)<<<(.*?)>>>(\(.*?\));", r"Launch(\2)([&] { \1\3; });", text, flags=re.DOTALL)
    text, found = re.subn(r"(int64_t most_threads =)[^;]*", rf"\1 {MOST_THREADS}", text)
    assert found == 1
    _compile("-fvisibility=hidden", "-xc++-cpp-output", "-", "-o", root / "kernels.so", text=text)
    return root / "kernels.so"
