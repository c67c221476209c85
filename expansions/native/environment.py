"""The environment of our CPU kernels, and the builds of the libraries that hold the larger kernels."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.codegen.compiler import host_isa_id

from libnodes.extend import INCLUDE, HostBlasEnvironment, cpp_literal, needs
from libnodes.extend.building import HostCompiler, cache, toolchain

from ..shared import compressed, dense, prebuilt

_FOLDER = Path(__file__).parent
#: The headers that programs include. The others are built into libraries.
_IN_PROGRAMS = "*.h", "fused/*.h", "solvers/*.h", "traversals/*.h", "*/request.h", "*/small.h"
_TYPES = {
    "float32": "float",
    "float64": "double",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
    "uint32": "std::uint32_t",
    "uint64": "std::uint64_t",
}
_FLAGS = ["-std=c++20", "-O2", "-ftree-vectorize", "-fopenmp", "-ffp-contract=fast", "-fPIC"]
_FLAGS += ["-fvisibility=hidden", "-fno-signed-zeros", "-freciprocal-math"]

LIBRARIES = "__state->libnodes_native"
#: The kind of need for kernels that multiply operands without widening them first. The name is "bfloat16" or "int8".
NARROW = "narrow contraction"
_NARROW_SUMS = {"bfloat16": "float32", "int8": "uint32"}


class native(HostBlasEnvironment):
    headers = [str(path) for pattern in _IN_PROGRAMS for path in sorted(_FOLDER.glob(pattern))]
    headers = [*compressed.ON_HOST, *dense.HOST_HEADERS, *headers]
    cmake_libraries = ["dl"]
    joins_a_team = True
    state_fields = ["void* libnodes_native;"]
    finalize_code = f"delete static_cast<libnodes::native::Libraries*>({LIBRARIES});"

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        names = needs.declared(sdfg, needs.CONTRACTION, cls)
        builds = {name: functools.partial(library, _multiplied(np.dtype(name))) for name in names}
        sums = {_multiplied(np.dtype(name)) for name in names}
        for name in needs.declared(sdfg, NARROW, cls):
            if _NARROW_SUMS[name] in sums:
                builds[f"narrow {name}"] = functools.partial(narrow_library, name)
        compiler, flags = toolchain.cxx_compiler(), dace.Config.get("compiler", "cpu", "args")
        table = prebuilt.table(list(builds), lambda name: builds[name](compiler, flags))
        return f"{LIBRARIES} = new libnodes::native::Libraries{table if names else '({})'};"


def _multiplied(dtype: np.dtype) -> str:
    """Return the type that a product of `dtype` is computed in. It matches `Multiplied` in engine.h."""
    if dtype.kind in "iu":
        return "uint64" if dtype.itemsize == 8 else "uint32"
    return "float32" if dtype.kind == "b" else dtype.name


def library(name: str, compiler: str | None, flags: str) -> Path:
    """Return the library of contraction kernels for one type of arithmetic, and build it if it is not cached."""
    product = f"const libnodes::native::Product<{_TYPES[name]}>&"
    thin = f"bool libnodes::native::runs_as_thin({product}, {product})"  # It takes half of the build's time.
    source = f'#include "contraction/library.h"\nLIBNODES_EXPORT_CONTRACT({_TYPES[name]})\n'
    code = cache.Source(f"the native kernels for {name}", "cpp", source, [_FOLDER, _FOLDER / "contraction", INCLUDE])
    return built(code, compiler, flags, [thin])


def narrow_library(name: str, compiler: str | None, flags: str) -> Path:
    """Like `library`, for the kernels that multiply "bfloat16" or "int8" without widening the operands."""
    source = f'#include "contraction/narrow/library.h"\nLIBNODES_EXPORT_NARROW_CONTRACT({_TYPES[_NARROW_SUMS[name]]})\n'
    folders = [_FOLDER, _FOLDER / "contraction", _FOLDER / "contraction" / "narrow", INCLUDE]
    return built(cache.Source(f"the native kernels for {name}", "cpp", source, folders), compiler, flags)


def built(code: cache.Source, compiler: str | None, flags: str, kernels: Sequence[str] = ()) -> Path:
    """Return the path of a library, which is built once for each compiler, kind of CPU and source.

    `flags` are DaCe's flags for the host's compiler. `kernels` declares template instances to compile in parallel.
    """
    given = shlex.split(f"{flags} {os.environ.get('CXXFLAGS', '')}")
    # Leave out repeated flags, so that jit's flags and DaCe's give the same cache key.
    options = [*_FLAGS, *(flag for flag in given if flag not in _FLAGS)]

    def link(path: str, flags: list[str], scratch: Path) -> Path:
        return HostCompiler(path, flags, may_precompile=False, shared_kernels=kernels).link(code.text, scratch)

    return cache.compiled(code, compiler, options, toolchain.NO_COMPILER, target=host_isa_id(), link=link)


def library_paths(sdfg: Any, kind: str, names: Iterable[str], source: Callable[[str], cache.Source]) -> str:
    """Build the libraries of one kind that a graph needs. Return a C++ argument for each name, null if it is unused."""
    used = needs.declared(sdfg, kind)
    compiler, flags = toolchain.cxx_compiler(), dace.Config.get("compiler", "cpu", "args")
    paths = dict(zip(used, prebuilt.side_by_side(lambda x: built(source(x), compiler, flags), used)))
    return ", ".join(cpp_literal(str(paths[x])) if x in paths else "nullptr" for x in names)
