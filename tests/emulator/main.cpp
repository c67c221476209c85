// Runs routines on request: reads a call and its buffers from standard input, and writes the buffers back. Each buffer
// is an allocation of its exact size, for AddressSanitizer to watch. The test writes the table in routines.inc.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <hip/hip_runtime.h>

#include <algorithm>
#include <climits>
#include <complex>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

// The sanitizer watches a template's statics, which stand for shared memory, only if their linkage is internal.
// The system's headers must stay outside, so they come first.
namespace {

#ifndef __HIPCC__
#include "../../expansions/cub/reduce.cuh"
#include "../../expansions/cub/scan.cuh"
#include "../../expansions/cub/select.cuh"
#endif
#include "../../expansions/kernels/reduce.cuh"
#include "../../expansions/kernels/scan.cuh"
#include "../../expansions/kernels/select.cuh"

namespace libnodes::cuda {

void (*const routines[])(const Traversal&, const Queue&) = {
#include "routines.inc"
};

struct Heap : Device {
  int held = 0;

  void* allocate(Index count, std::size_t itemsize, void*) override {
    ++held;
    return std::memset(std::malloc(count * itemsize), 0x5b, count * itemsize);
  }
  void release(void* memory, void*) noexcept override { --held, std::free(memory); }
  void run(const Direct&, void*) override { emulator::fail("a routine asks for a product"); }
};

Index read_number() {
  Index number;
  if (std::fread(&number, sizeof number, 1, stdin) != 1) std::exit(0);
  return number;
}

Loops read_loops() {
  Loops loops;
  for (Index count = read_number(); count > 0; --count) loops.push({read_number(), read_number(), read_number(), read_number()});
  return loops;
}

void serve_a_call() {
  const auto routine = routines[read_number()];
  emulator::is_reversed = read_number();
  std::vector<std::vector<char>> buffers(read_number());
  for (auto& buffer : buffers) {
    buffer.resize(read_number());
    if (!buffer.empty() && !std::fread(buffer.data(), buffer.size(), 1, stdin)) emulator::fail("a buffer is cut short");
  }
  const auto read_pointer = [&]() -> void* {
    const Index buffer = read_number(), offset = read_number();
    return buffer < 0 ? nullptr : buffers[buffer].data() + offset;
  };
  Heap heap;
  routine({read_loops(), read_loops(), read_pointer(), read_pointer(), read_pointer(), read_number(), read_number(), read_pointer(),
           read_pointer()},
          {heap, nullptr});
  if (heap.held) emulator::fail("scratch memory was not released");
  for (const auto& buffer : buffers)
    if (!buffer.empty()) std::fwrite(buffer.data(), buffer.size(), 1, stdout);
  std::fflush(stdout);
}

}  // namespace libnodes::cuda
}  // namespace

int main() {
  while (true) libnodes::cuda::serve_a_call();
}
