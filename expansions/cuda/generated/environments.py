"""Compiles a graph's generated kernels when its code is generated, into modules that the program loads by path."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import dace

from libnodes.extend import INCLUDE, Installation, cpp_literal
from libnodes.extend.building import cache, nvrtc, toolchain
from libnodes.extend.cpp import HEADERS

from ...shared.gpu import CudaRuntime, GpuEnvironment, GpuRuntime, HipRuntime

_FOLDER = Path(__file__).parent
# The prefix of a kernel's key in an SDFG's global code. DaCe saves and hashes such entries, but does not print them.
_KEY = "kernel "
_KERNELS = "__state->libnodes_kernels"
_MOST_IN_A_MODULE = 24

#: Compiles a source for one architecture in an empty folder, and returns the module's path.
Build = Callable[[str, str, Path], Path]


class KernelCompiler(GpuEnvironment, abstract=True):
    """Compiles the kernels that a graph's nodes have declared, and gives the program a table of them."""

    runtime: ClassVar[type[GpuRuntime]]

    headers = [str(path) for path in (INCLUDE / "steps.h", INCLUDE / "gpu_pool.h", _FOLDER / "launch.h")]
    state_fields = ["void* libnodes_kernels;"]

    @classmethod
    def builder(cls) -> Build:
        """Return a function that compiles a module. It runs on other threads, which do not see DaCe's settings."""
        raise NotImplementedError

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        return cls.runtime.devices()

    @classmethod
    def queue(cls) -> str:
        """Return the C++ expression for a Queue of launch.h on the current stream."""
        return f"libnodes::generated::Queue({_KERNELS}, __dace_current_stream)"

    @classmethod
    def declare(cls, sdfg: dace.SDFG, kernels: Mapping[str, str]) -> None:
        """Store kernel sources in the graph. Inlining a nested graph may repeat a source, so each has a guard."""
        for name, text in kernels.items():
            sdfg.set_global_code(f"#ifndef HAS_{name}\n#define HAS_{name}\n{text}#endif\n", _KEY + name)

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        """Compile the graph's kernels, and return the code that defines their tables in launch.h's types."""
        declared = (item for graph in sdfg.all_sdfgs_recursive() for item in graph.global_code.items())
        kernels = {key.removeprefix(_KEY): code.as_string for key, code in declared if key and key.startswith(_KEY)}
        paths = cls.compiled(kernels)
        modules = {files: f"module{number}" for number, files in enumerate(dict.fromkeys(paths.values()))}
        lines = ["using namespace libnodes::generated;"]
        for files, module in modules.items():
            lines.append(f"static const char* const {module}_paths[] = {{{', '.join(map(_literal, files))}, nullptr}};")
            lines.append(f"static Module {module}{{{module}_paths}};")
        entries = "".join(f'{{"{name}", &{modules[paths[name]]}}}, ' for name in sorted(paths))
        lines += [f"static Kernel table[] = {{{entries}{{}}}};", f"static Kernels kernels{{table, {len(paths)}}};"]
        return "\n".join([*lines, f"{_KERNELS} = &kernels;"])

    @classmethod
    def compiled(cls, kernels: Mapping[str, str]) -> dict[str, tuple[Path, ...]]:
        """Compile the kernels in parallel, and return each kernel's modules, one for each architecture."""
        architectures, build, tool = cls.architectures(), cls.builder(), cache.tool_digest(cls.require().path)
        names = sorted(kernels)
        count = max(min(len(names), 4), -(-len(names) // _MOST_IN_A_MODULE))

        def modules(group: Sequence[str]) -> tuple[Path, ...]:
            text = '#include "folds.cuh"\nusing namespace libnodes::generated;\n' + "".join(
                map(kernels.__getitem__, group)
            )
            return tuple(_module(text, architecture, build, tool) for architecture in architectures)

        groups = [names[first::count] for first in range(count)]
        with ThreadPoolExecutor(toolchain.most_compilers()) as pool:
            return {name: paths for group, paths in zip(groups, pool.map(modules, groups)) for name in group}

    @classmethod
    def architectures(cls) -> list[str]:
        return cls._architectures_of(cls.runtime)


class NVRTC(KernelCompiler):
    runtime = CudaRuntime
    cmake_libraries = ["dl"]
    advice = "install the extra cuda13, or `pip install nvidia-cuda-nvrtc-cu12`, or set CUDA_HOME"

    @classmethod
    def find(cls) -> Installation | None:
        return (found := nvrtc.find()) and Installation(*found)

    @classmethod
    def builder(cls) -> Build:
        def build(text: str, architecture: str, folder: Path) -> Path:
            # NumPy rounds each product, so fused multiply-adds are off.
            options = ["-std=c++20", "-default-device", "-device-int128", "-fmad=false", *INCLUDE_FLAGS]
            (module := folder / "module").write_bytes(nvrtc.cubin(text, [f"-arch=sm_{architecture}", *options]))
            return module

        return build


class HipKernels(KernelCompiler):
    backend, runtime = "hip", HipRuntime
    label, advice = HipRuntime.label, HipRuntime.advice
    cmake_compile_flags = HipRuntime.cmake_compile_flags
    cmake_includes, cmake_libraries = staticmethod(HipRuntime.cmake_includes), staticmethod(HipRuntime.cmake_libraries)

    @classmethod
    def is_present(cls) -> bool:
        return HipRuntime.is_present()

    @classmethod
    def find(cls) -> Installation | None:
        return HipRuntime.find()

    @classmethod
    def builder(cls) -> Build:
        compiler = cls.require().path

        def build(text: str, architecture: str, folder: Path) -> Path:
            (source := folder / "kernels.cu").write_text(text, "utf-8")
            options = ["--genco", f"--offload-arch={architecture}", "-std=c++20", "-O3", "-ffp-contract=off"]
            command = [compiler, *options, *INCLUDE_FLAGS, str(source), "-o", str(folder / "module")]
            cache.run_compiler(command, HipRuntime.variables)
            return folder / "module"

        return build


INCLUDE_FLAGS = [f"-I{_FOLDER}", f"-I{HEADERS}"]


def _literal(path: Path) -> str:
    return cpp_literal(str(path))


def _module(text: str, architecture: str, build: Build, tool: str | None) -> Path:
    """Return the path of a compiled module, from the cache if possible."""

    def in_folder(folder: Path) -> Path:
        try:
            return build(text, architecture, folder)
        except cache.CompilerError as error:
            raise cache.report_failure(folder, "a generated kernel", f"{error}\n{text}") from None

    key = cache.digest(text, architecture, _own_sources())
    return cache.in_use(cache.fetch(key, tool, in_folder, None, ".cubin"))


@functools.cache
def _own_sources() -> str:
    """Return a digest of this file and of the headers that a kernel may include."""
    files = [Path(__file__), *_FOLDER.glob("*.cuh"), HEADERS / "scalar_operations.h", *HEADERS.glob("scalar/*.h")]
    files += _FOLDER.with_name("attention").glob("*h")
    return cache.digest([cache.file_digest(path) for path in sorted(files)])
