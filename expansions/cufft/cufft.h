// Calls cuFFT, which is opened by its path. The numeric constants are those of its binary interface. Include engine.h,
// plans.h and staging.h first.
#pragma once

#include <mutex>
#include <vector>

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// A program's plans. They own no work area, so a plan holds little memory and any stream can use it.
class Cufft {
 public:
  explicit Cufft(const char* path) : path(path) {}

  template <class T>
  void run(void* runtime, void* stream, const fourier::Transform& t) {
    const std::lock_guard held(in_use);  // The nodes of a parallel map share the plans, and their streams.
    Call library{*this, static_cast<Runtime*>(runtime)->device(), stream};
    if (fourier::may_pair_lines(t)) fourier::through_complex<T>(t, std::move(library));
    else fourier::Staging<T, Call>::run(t, std::move(library));
  }

 private:
  using Batch = fourier::Batch;
  using Kind = fourier::Kind;
  static constexpr int allocation_failed = 2;

  struct Plan {
    int (*destroy)(int) = nullptr;  // Null until there is a handle.
    int handle = 0;
    void *set_stream, *set_work_area, *execute;
    std::size_t work_bytes = 0;
    Index bytes = 0;
    bool is_captured = false;

    ~Plan() {
      if (destroy) destroy(handle);
    }
  };

  // The `Library` that Staging calls, bound to one stream.
  struct Call {
    Cufft& cufft;
    Device& device;
    void* stream;

    template <class E>
    auto scratch(Index count) const {
      const auto release = [this](E* memory) { device.release(memory, stream); };
      return std::unique_ptr<E, decltype(release)>(count ? static_cast<E*>(device.allocate(count, sizeof(E), stream)) : nullptr, release);
    }

    template <class E, class A>
    void copy(E alpha, E beta, const Loops& loops, E* out, Input<A> a) const {
      device.run({type_of<E>(), alpha, beta, merged(loops), {}, {out, type_of<E>()}, {a.data, type_of<A>(), a.conjugate}, {}}, stream);
    }

    template <class E>
    void clear(const Loops& loops, E* out) const {
      device.run({type_of<E>(), E(1), E(0), merged(loops), {}, {out, type_of<E>()}, {}, {}}, stream);
    }

    void transform(const Batch& batch, void* out, void* source) const {
      const std::shared_ptr<Plan> plan = cufft.plan_for(batch, stream);
      const auto work = scratch<char>(plan->work_bytes);
      call(plan->set_stream, "cufftSetStream", plan->handle, stream);
      if (work) call(plan->set_work_area, "cufftSetWorkArea", plan->handle, static_cast<void*>(work.get()));
      if (batch.is_real()) call(plan->execute, executor(batch), plan->handle, source, out);
      else call(plan->execute, executor(batch), plan->handle, source, out, batch.kind == Kind::fft ? -1 : 1);
    }
  };

  const char* const path;
  std::mutex in_use;
  fourier::RecentPlans<Batch, Plan, 32> plans{256 << 20};
  // A CUDA graph refers to the tables of these plans, so they live as long as the program.
  std::vector<std::shared_ptr<Plan>> captured;

  // The arguments must have the widths of the function's parameters.
  template <class... Arguments>
  static void call(void* function, const char* name, Arguments... arguments) {
    const int status = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (status == allocation_failed) throw OutOfMemory("cuFFT found no room on the GPU");
    if (status) throw std::runtime_error(std::string(name) + " failed with the status " + std::to_string(status));
  }

  template <class... Arguments>
  void call_by_name(const char* name, Arguments... arguments) const {
    call(find_symbol(path, name), name, arguments...);
  }

  static const char* executor(const Batch& b) {
    if (b.kind == Kind::rfft) return b.is_double ? "cufftExecD2Z" : "cufftExecR2C";
    if (b.kind == Kind::irfft) return b.is_double ? "cufftExecZ2D" : "cufftExecC2R";
    return b.is_double ? "cufftExecZ2Z" : "cufftExecC2C";
  }

  static int type(const Batch& b) { return (b.kind == Kind::rfft ? 0x2a : b.kind == Kind::irfft ? 0x2c : 0x29) + 0x40 * b.is_double; }

  std::shared_ptr<Plan> plan_for(Batch batch, void* stream) {
    if (batch.kind == Kind::ifft) batch.kind = Kind::fft;  // One plan serves both directions.
    std::shared_ptr<Plan> plan = plans.find(batch);
    if (!plan) {
      try {
        plan = made(batch);
      // A plan needs GPU memory, and CuPy or PyTorch may be caching all that is free.
      } catch (const std::exception&) {
        process->make_room(), plan = made(batch);
      }
      plans.add(batch, plan);
    }
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    (void)cudaStreamIsCapturing(cudaStream_t(stream), &capture);
    if (capture != cudaStreamCaptureStatusNone && !plan->is_captured) captured.push_back(plan), plan->is_captured = true;
    return plan;
  }

  std::shared_ptr<Plan> made(const Batch& b) const {
    const auto plan = std::make_shared<Plan>();
    plan->set_stream = find_symbol(path, "cufftSetStream"), plan->set_work_area = find_symbol(path, "cufftSetWorkArea");
    plan->execute = find_symbol(path, executor(b));
    const auto destroy = reinterpret_cast<int (*)(int)>(find_symbol(path, "cufftDestroy"));
    call_by_name("cufftCreate", &plan->handle);
    plan->destroy = destroy;
    call_by_name("cufftSetAutoAllocation", plan->handle, 0);
    long long lengths[fourier::Transform::most_axes];
    // An estimate of its tables.
    for (int i = 0; i < b.rank; ++i) lengths[i] = b.lengths[i], plan->bytes += 32 * b.lengths[i];
    // Without an embedding, cuFFT takes both sides to be dense, and ignores their strides and distances.
    long long* const embedding = b.is_interleaved ? lengths : nullptr;
    const long long count = b.count, stride = b.is_interleaved ? count : 1, distance = 1;
    call_by_name("cufftMakePlanMany64", plan->handle, b.rank, +lengths, embedding, stride, distance, embedding, stride, distance,
                 type(b), count, &plan->work_bytes);
    return plan;
  }
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
