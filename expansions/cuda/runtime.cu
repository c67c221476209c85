// Our GPU kernels and their scratch memory, behind the interface of device.h.
#include <algorithm>

#include "steps.h"

#include "boards.cuh"
#include "direct.cuh"
#include "permute.cuh"
//
#include "gpu_pool.h"

namespace libnodes::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Process& shared) : shared(shared) {
    check(cudaGetDevice(&number), "looking for a GPU");
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, number), "querying the GPU");
  }

  void* allocate(Index count, std::size_t itemsize, void* stream) override {
    void* memory = nullptr;
    const std::size_t elements = std::max<Index>(count, 1);
    if (elements > SIZE_MAX / itemsize) check(cudaErrorMemoryAllocation, "");
    check(gpu::allocate(shared, number, &memory, elements * itemsize, cudaStream_t(stream)), "allocating scratch space");
    return memory;
  }

  void release(void* memory, void* stream) noexcept override { (void)cudaFreeAsync(memory, cudaStream_t(stream)); }

  Board board(Index words, void* stream) override { return lasting_board(*this, number, words, cudaStream_t(stream)); }

  void run(const Direct& given, void* stream) override {
    if (given.loops.volume() == 0) return;
    if constexpr (most_threads < INT64_MAX)
      if (given.loops.volume() > (most_threads - direct_threads) / warp_threads) return run_in_halves(given, stream);
    const Direct step = given.merged();
    const bool is_copy = step.a.type == step.out.type && !step.a.conjugate && step.b.type == Type::none;
    if (step.sums.count > 0) sum(step, stream);
    else if (is_copy && step.is_plain())
      permute(step.loops, const_cast<void*>(step.out.data), step.a.data, size_of(step.a.type), processors, cudaStream_t(stream));
    else direct(step, 1, 1, cudaStream_t(stream));
    check(cudaGetLastError(), "launching a kernel");
  }

 private:
  Process& shared;
  int number = 0;

  // For a step that may need more threads than a launch can have.
  void run_in_halves(const Direct& step, void* stream) {
    const Loop* const all = step.loops.at;
    const Loop* const cut = std::max_element(all, all + step.loops.count, [](Loop x, Loop y) { return x.extent < y.extent; });
    const auto run_part = [&](Index first, Index extent) {
      const auto moved = [&](Operand x, Index stride) {
        return Operand{static_cast<const char*>(x.data) + first * stride * size_of(x.type), x.type, x.conjugate};
      };
      Loops loops;
      for (const Loop* loop = all; loop < all + step.loops.count; ++loop)
        loops.push({loop == cut ? extent : loop->extent, loop->out, loop->a, loop->b});
      run({step.type, step.alpha, step.beta, loops, step.sums, moved(step.out, cut->out), moved(step.a, cut->a), moved(step.b, cut->b),
           step.finish}, stream);
    };
    run_part(0, cut->extent / 2);
    run_part(cut->extent / 2, cut->extent - cut->extent / 2);
  }

  void sum(const Direct& step, void* stream) {
    const Index outputs = step.loops.volume(), terms = step.sums.volume();
    // A warp shares an output if the input's fastest axis is a summed one.
    const int kept = step.loops.fastest(&Loop::a);
    const bool across = terms < 16 || (kept >= 0 && std::abs(step.loops.at[kept].a) < std::abs(step.sums.at[0].a));
    const int lanes = across ? 1 : warp_threads;
    // Few long sums are cut into parts, to fill the GPU and to keep rounding errors small.
    const Index to_fill = processors * 2048 / (outputs * lanes), steps = terms / lanes;
    const int parts = std::clamp<Index>(std::max(std::min(to_fill, steps / 32), steps / 4096), 1, 65535);
    if (parts == 1) return direct(step, lanes, 1, cudaStream_t(stream));

    const auto free = [&](void* memory) { release(memory, stream); };
    const std::unique_ptr<void, decltype(free)> memory(allocate(outputs * parts, size_of(step.type), stream), free);
    direct(step.into_parts(memory.get()), lanes, parts, cudaStream_t(stream));
    sum(step.from_parts(memory.get(), parts), stream);
  }
};

}  // namespace
}  // namespace libnodes::cuda

extern "C" __attribute__((visibility("default"))) void* libnodes_open_device(libnodes::Process* shared) {
  return static_cast<libnodes::cuda::Device*>(new libnodes::cuda::CudaDevice(*shared));
}
