// The libraries of kernels that cuda_device.h opens. Each is built from one LIBNODES_EXPORT_PART.
#pragma once

#include <algorithm>

#include "steps.h"

#include "direct.cuh"
#include "permute.cuh"

namespace libnodes::cuda {

// Runs a step that has a sum, and chooses how many threads and blocks share each output.
template <class Real, bool complex>
void sum(const Direct& step, Device& device, cudaStream_t stream) {
  const Index outputs = step.loops.volume(), terms = step.sums.volume();
  // A warp shares an output if the input's fastest axis is a summed one.
  const int kept = step.loops.fastest(&Loop::a);
  const bool across = terms < 16 || (kept >= 0 && std::abs(step.loops.at[kept].a) < std::abs(step.sums.at[0].a));
  const int lanes = across ? 1 : warp_threads;
  // Few long sums are cut into parts, to fill the GPU and to keep rounding errors small.
  const Index to_fill = device.processors * 2048 / (outputs * lanes), steps = terms / lanes;
  const int parts = std::clamp<Index>(std::max(std::min(to_fill, steps / 32), steps / 4096), 1, 65535);
  if (parts == 1) return direct<Real, complex>(step, lanes, 1, stream);

  const auto free = [&](void* memory) { device.release(memory, stream); };
  const std::unique_ptr<void, decltype(free)> memory(device.allocate(outputs * parts, size_of(step.type), stream), free);
  direct<Real, complex>(step.into_parts(memory.get()), lanes, parts, stream);
  sum<Real, complex>(step.from_parts(memory.get(), parts), device, stream);
}

template <Part part>
void launch_part(const Direct& step, Device& device, cudaStream_t stream) {
  constexpr bool complex = part == Part::complex64 || part == Part::complex128, is_single = part == Part::float32 || part == Part::complex64;
  using Real = std::conditional_t<part == Part::integers, std::uint64_t, std::conditional_t<is_single, float, double>>;
  if constexpr (part == Part::permute)
    permute(step.loops, const_cast<void*>(step.out.data), step.a.data, size_of(step.a.type), device.processors, stream);
  else if (step.sums.count > 0) sum<Real, complex>(step, device, stream);
  else direct<Real, complex>(step, 1, 1, stream);
  check(cudaGetLastError(), "launching a kernel");
}

// Runs a step. If it may need more threads than one launch can have, it is split in halves along its longest loop.
template <Part part>
void run_part(const Direct& step, Device& device, cudaStream_t stream) {
  if (most_threads == INT64_MAX || step.loops.volume() <= (most_threads - direct_threads) / warp_threads)
    return launch_part<part>(step.merged(), device, stream);
  const Loop* const all = step.loops.at;
  const Loop* const cut = std::max_element(all, all + step.loops.count, [](Loop x, Loop y) { return x.extent < y.extent; });
  const auto run_half = [&](Index first, Index extent) {
    const auto moved = [&](Operand x, Index stride) {
      return Operand{static_cast<const char*>(x.data) + first * stride * size_of(x.type), x.type, x.conjugate};
    };
    Loops loops;
    for (const Loop* loop = all; loop < all + step.loops.count; ++loop)
      loops.push({loop == cut ? extent : loop->extent, loop->out, loop->a, loop->b});
    run_part<part>({step.type, step.alpha, step.beta, loops, step.sums, moved(step.out, cut->out), moved(step.a, cut->a),
                    moved(step.b, cut->b), step.finish}, device, stream);
  };
  run_half(0, cut->extent / 2);
  run_half(cut->extent / 2, cut->extent - cut->extent / 2);
}

}  // namespace libnodes::cuda

#define LIBNODES_EXPORT_PART(name)                                                                                             \
  namespace libnodes::cuda {                                                                                                   \
  extern "C" __attribute__((visibility("default"))) void libnodes_##name(const Direct& step, Device& device, void* stream) { \
    run_part<Part::name>(step, device, cudaStream_t(stream));                                                                  \
  }                                                                                                                            \
  }
