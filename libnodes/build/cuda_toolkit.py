"""Finds the CUDA toolkit's headers and runtime, and runs nvcc on the kernels that DaCe generates."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dace
from dace.codegen import compiler
from dace.codegen.targets.cuda import forwarded_host_args

from . import cache, toolchain

_RUNTIME = "libcudart.so"
_CMAKE_VARIABLES = ("CUDACXX", "CUDAHOSTCXX")  # These variables name compilers, and only CMake reads them.


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    includes: Sequence[str]
    libraries: Path  # The folder of the runtime.

    @property
    def flags(self) -> list[str]:
        """The flags for the toolkit's headers, for both the host's compiler and nvcc."""
        return ["-DWITH_CUDA", *(word for folder in self.includes for word in ("-isystem", folder))]

    @property
    def runtime(self) -> str:
        return str(self.libraries / _RUNTIME)

    @property
    def kernel_libraries(self) -> list[str]:
        """The linker flags that the objects of `Nvcc` need after the runtime."""
        return [f"-L{self.libraries}", "-lcudadevrt"]


@dataclass(frozen=True)
class Nvcc:
    """nvcc with the flags for one program's kernels."""

    nvcc: str
    flags: Sequence[str]

    def objects(self, text: str, scratch: Path) -> list[Path]:
        """Compile a source to its object file and that of its linked device code. Raises `cache.CompilerError`."""
        source, compiled, linked = (scratch / name for name in ("kernels.cu", "kernels.o", "device_link.o"))
        source.write_text(text, "utf-8")
        command = [self.nvcc, "-forward-unknown-to-host-compiler", *self.flags]
        cache.run_compiler([*command, "-rdc=true", "-c", str(source), "-o", str(compiled)])
        cache.run_compiler([*command, "-shared", "-dlink", str(compiled), "-o", str(linked), "-lcudadevrt"])
        return [compiled, linked]


def toolkit() -> Toolkit | None:
    """The toolkit of nvcc. Its layout depends on the distribution, so nvcc is asked, and the answer is cached."""
    if toolchain.gpu_backend() != "cuda" or (nvcc := toolchain.nvcc()) is None:
        return None
    key = f"{cache.digest('toolkit', nvcc)}{cache.tool_digest(nvcc)}"
    if not (found := cache.recall(key)) or not Path(found[1], _RUNTIME).exists():
        if not (found := _folders_of(nvcc)):
            return None
        cache.remember(key, found)
    return Toolkit(nvcc, found[0], Path(found[1]))


def _folders_of(nvcc: str) -> tuple[list[str], str] | None:
    """The folders of the headers, and the folder of the runtime."""
    printed = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], capture_output=True, text=True).stderr

    def folders(variable: str, flag: str) -> list[str]:
        words = shlex.split(" ".join(re.findall(rf"^#\$ {variable}=(.*)", printed, re.MULTILINE)))
        return [os.path.realpath(folder) for word in words if (folder := re.sub(f"^({flag})", "", word))]

    libraries = [folder for folder in folders("LIBRARIES", "-L") if Path(folder, _RUNTIME).exists()]
    return (folders("(?:SYSTEM_)?INCLUDES", "-I|-isystem"), libraries[0]) if libraries else None


def kernel_compiler(found: Toolkit, includes: Sequence[str]) -> Nvcc | None:
    """nvcc with the flags that DaCe's CMakeLists.txt would give it, or None if only CMake can read the settings."""
    named = [name.strip() for name in str(dace.Config.get("compiler", "cuda", "cuda_arch") or "").split(",")]
    numbers = toolchain.architectures()
    if not numbers or list(filter(None, named)) not in ([], numbers) or any(map(os.environ.get, _CMAKE_VARIABLES)):
        return None
    # For an architecture that is named, CMake also keeps the PTX, which later GPUs can run.
    code = "[compute_{0},sm_{0}]" if any(named) else "sm_{0}"
    flags = [
        *found.flags,
        *includes,
        *shlex.split(dace.Config.get("compiler", "cuda", "args")),
        *(f"-Xcompiler={flag}" for flag in (*forwarded_host_args(), "-fPIC")),
        "--expt-relaxed-constexpr",
        *("-O1" if flag == "-Os" else flag for flag in compiler.build_type_flags()),
        f"-std=c++{dace.Config.get('compiler', 'cpp_standard')}",
        *(f"--generate-code=arch=compute_{number},code={code.format(number)}" for number in numbers),
    ]
    return Nvcc(found.nvcc, flags)
