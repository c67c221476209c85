// Runs routines on request: reads a call and its buffers from standard input, and writes the buffers back. Each buffer
// is an allocation of its exact size, for AddressSanitizer to watch. The test writes the table in routines.inc.
#include "system.h"

namespace {

#ifndef __HIPCC__
#include "../../../expansions/cub/histogram.cuh"
#include "../../../expansions/cub/order_statistics.cuh"
#include "../../../expansions/cub/reduce.cuh"
#include "../../../expansions/cub/scan.cuh"
#include "../../../expansions/cub/select.cuh"
#include "../../../expansions/cub/sort.cuh"
#endif
#include "../../../expansions/cuda/traversals/count.cuh"
#include "../../../expansions/cuda/solvers/factorise.cuh"
#include "../../../expansions/cuda/traversals/reduce.cuh"
#include "../../../expansions/cuda/traversals/scan_in_order.cuh"
#include "../../../expansions/cuda/traversals/select.cuh"

namespace libnodes::cuda {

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

using Buffers = std::vector<std::vector<char>>;

void* read_pointer(Buffers& buffers) {
  const Index buffer = read_number(), offset = read_number();
  return buffer < 0 ? nullptr : buffers[buffer].data() + offset;
}

// Reads the arguments that its kind of routine takes, and calls it.
struct Caller : std::function<void(Buffers&, const Queue&)> {
  Caller(void (*routine)(const Traversal&, const Queue&))
      : function([=](Buffers& buffers, const Queue& queue) {
          const auto pointer = [&] { return read_pointer(buffers); };
          routine({read_loops(), read_loops(), pointer(), pointer(), pointer(), read_number(), read_number(), pointer(), pointer()},
                  queue);
        }) {}

  Caller(void (*routine)(const Counting&, const Queue&))
      : function([=](Buffers& buffers, const Queue& queue) {
          const auto pointer = [&] { return read_pointer(buffers); };
          const auto loop = [] { return Loop{read_number(), read_number(), read_number(), read_number()}; };
          routine({read_loops(), loop(), loop(), pointer(), pointer(), pointer(), pointer()}, queue);
        }) {}

  Caller(bool (*routine)(const Systems&, const Queue&))
      : function([=](Buffers& buffers, const Queue& queue) {
          const auto matrices = [&] { return Matrices{read_pointer(buffers), read_number(), read_number()}; };
          buffers.back()[0] = routine({read_loops(), read_number(), read_number(), matrices(), matrices(), matrices()}, queue);
        }) {}
};

const Caller routines[] = {
#include "routines.inc"
};

void serve_a_call() {
  const Caller& routine = routines[read_number()];
  emulator::is_reversed = read_number();
  Buffers buffers(read_number());
  for (auto& buffer : buffers) {
    buffer.resize(read_number());
    if (!buffer.empty() && !std::fread(buffer.data(), buffer.size(), 1, stdin)) emulator::fail("a buffer is cut short");
  }
  Heap heap;
  routine(buffers, {heap, nullptr});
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
