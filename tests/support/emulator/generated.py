"""Registers `emulated`, which runs the GPU's generated kernels on the host. Import it only in a child process."""

import re
from pathlib import Path

from libnodes_expansions.cuda.generated import Generated
from libnodes_expansions.cuda.generated.environments import INCLUDE_FLAGS, KernelCompiler

from libnodes import elementwise, fusion
from libnodes.build import cache, toolchain
from libnodes.extend import INCLUDE, Installation, register

_HERE = Path(__file__).parent
_ENTRY = """
template <class... Types, std::size_t... at>
static void run(void (*kernel)(Types...), unsigned blocks, unsigned threads, unsigned bytes, void** x,
                std::index_sequence<at...>) {
  emulator::kernel = [&] { kernel(*static_cast<Types*>(x[at])...); };
  emulator::is_reversed = !emulator::is_reversed;
#ifdef LIBNODES_EACH  // The kernels of attention take the shared memory that their launch asks for.
  std::vector<Word<16>> memory(bytes / 16, {{~0u, ~0u, ~0u, ~0u}});
  attention::shared_memory = memory.data(), emulator::most_shared_bytes = 64 << 10;
#endif
  emulator::run_grid(blocks, threads, bytes);
}
template <class... Types>
static void run(void (*kernel)(Types...), unsigned blocks, unsigned threads, unsigned bytes, void** x) {
  run(kernel, blocks, threads, bytes, x, std::index_sequence_for<Types...>());
}
"""


class Emulator(KernelCompiler):
    backend = toolchain.gpu_backend()
    headers = [str(INCLUDE / "steps.h"), str(_HERE / "driver.h")]
    cmake_libraries = ["dl"]
    flags = ["-fsanitize=alignment,bounds,signed-integer-overflow", "-fno-sanitize-recover=all"]

    @classmethod
    def find(cls):
        return Installation(toolchain.cxx_compiler())

    @classmethod
    def devices(cls):
        return {}

    @classmethod
    def architectures(cls):
        return [cache.digest(cls.flags, cache.file_digest(_HERE / "cuda_runtime.h"))]

    @classmethod
    def queue(cls):
        return super().queue().replace("__dace_current_stream", "nullptr")

    @classmethod
    def builder(cls):
        compiler = toolchain.cxx_compiler()

        def build(text, architecture, folder):
            entries = (
                f'extern "C" void {name}_run(unsigned a, unsigned b, unsigned c, void** x)'
                f" {{ run({name}, a, b, c, x); }}\n"
                for name in re.findall(r"#define HAS_(\w+)", text)
            )
            (folder / "kernels.cpp").write_text(f'#include "{_HERE}/cuda_runtime.h"\n{text}{_ENTRY}{"".join(entries)}')
            options = [
                "-std=c++20",
                "-w",
                "-shared",
                "-fPIC",
                "-fno-strict-aliasing",
                "-fcf-protection=none",
                *cls.flags,
            ]
            cache.run_compiler([compiler, *options, *INCLUDE_FLAGS, folder / "kernels.cpp", "-o", folder / "module"])
            return folder / "module"

        return build


class Emulated(Generated):
    name, memory, environments = "emulated", "host", [Emulator]

    def preference(self):
        return 100, "the test is about it"


register(elementwise, Emulated())
register(fusion, Emulated())
