// What jit's entry point needs on a GPU: the device, temporaries, and calls that a CUDA graph captures.
// Include it after DaCe's headers, which define WITH_CUDA for HIP too, and the names that start with `gpu`.
#pragma once

#ifdef WITH_CUDA
#include <algorithm>
#include <cstdio>
#include <list>
#include <vector>

#include "../engines/include/gpu_pool.h"

#pragma GCC visibility push(hidden)
namespace libnodes::call {

inline const char* gpu_failure(gpuError_t error) {
  static thread_local char text[256];
  if (error == gpu::success) return nullptr;
  std::snprintf(text, sizeof text, "%s the GPU reports: %s", error == gpu::out_of_memory ? "MemoryError" : "RuntimeError",
                gpuGetErrorString(error));
  return text;
}

inline int current_device() {
  int device = 0;
  (void)LIBNODES_GPU(GetDevice)(&device);
  return device;
}

// A program whose arguments are on the host uses GPU 0, as in DaCe. The caller's device is restored afterwards.
struct OnFirstDevice {
  const int callers = current_device();

  OnFirstDevice() {
    if (callers) (void)LIBNODES_GPU(SetDevice)(0);
  }
  ~OnFirstDevice() {
    if (callers) (void)LIBNODES_GPU(SetDevice)(callers);
  }
};

inline gpuError_t allocate(void** memory, std::size_t bytes, gpuStream_t stream) {
  const gpuError_t error = gpu::allocate(*process, current_device(), memory, bytes, stream);
  if (error != gpu::out_of_memory) return error;
  (void)gpuGetLastError();
  throw std::bad_alloc();
}

// Measures what one call borrows from our memory pool. The driver can give that memory to CuPy or PyTorch only after
// the host has waited for the stream that freed it. So a call waits if it holds much of the memory that is left.
class Borrowing {
 public:
  void wait_if_scarce(gpuStream_t stream) const {
    const std::uint64_t borrowed = process->lent.load(std::memory_order_relaxed) - before;
    if (borrowed >= least && is_scarce(borrowed)) (void)gpuStreamSynchronize(stream);
  }

 private:
  // Below this many bytes no test is made, since asking the driver would cost a noticeable part of the call.
  static constexpr std::uint64_t least = 256 << 20;
  const std::uint64_t before = process->lent.load(std::memory_order_relaxed);

  static bool is_scarce(std::uint64_t borrowed) {
    gpu::Pool pool;
    // This caps `borrowed`, which counts the same memory again for each iteration of a loop.
    std::uint64_t reserved = 0;
    std::size_t left = 0, total = 0;
    return gpu::pool_of(*process, current_device(), &pool) == gpu::success &&
           LIBNODES_GPU(MemPoolGetAttribute)(pool, LIBNODES_GPU(MemPoolAttrReservedMemCurrent), &reserved) == gpu::success &&
           reserved >= least && LIBNODES_GPU(MemGetInfo)(&left, &total) == gpu::success && std::min(borrowed, reserved) > left / 8;
  }
};

#if defined(WITH_HIP) && HIP_VERSION < 60000000
// Before HIP 6 a graph cannot own objects, so what a captured call touches is never freed.
struct Relaxed {};
inline gpuError_t give_to_graph(gpuStream_t, void*, void (*)(void*)) { return gpu::success; }
#else
// Relaxes the capture mode. PyTorch's mode forbids making a pool or a library's handle, although no graph records that.
class Relaxed {
 public:
  Relaxed() { (void)LIBNODES_GPU(ThreadExchangeStreamCaptureMode)(&mode); }
  ~Relaxed() { (void)LIBNODES_GPU(ThreadExchangeStreamCaptureMode)(&mode); }

 private:
  LIBNODES_GPU(StreamCaptureMode) mode = LIBNODES_GPU(StreamCaptureModeRelaxed);
};

// Makes the captured graph own an object. `destroy` is called once the graph, its copies and their launches are all
// gone, or at once after a failure.
inline gpuError_t give_to_graph(gpuStream_t stream, void* object, void (*destroy)(void*)) {
  LIBNODES_GPU(StreamCaptureStatus) capture;
  LIBNODES_GPU(Graph_t) graph = nullptr;
  LIBNODES_GPU(UserObject_t) owner;
#ifdef WITH_HIP
  gpuError_t error = hipStreamGetCaptureInfo_v2(stream, &capture, nullptr, &graph, nullptr, nullptr);
#else
  gpuError_t error = cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph);
#endif
  if (error == gpu::success && !graph) error = LIBNODES_GPU(ErrorStreamCaptureInvalidated);
  if (error == gpu::success) error = LIBNODES_GPU(UserObjectCreate)(&owner, object, destroy, 1, LIBNODES_GPU(UserObjectNoDestructorSync));
  if (error != gpu::success) return destroy(object), error;
  error = LIBNODES_GPU(GraphRetainUserObject)(graph, owner, 1, 0);
  (void)LIBNODES_GPU(UserObjectRelease)(owner, 1);
  return error;
}
#endif

// The data of one call that a graph owns. Python keeps the arrays and the program's state until `is_released` is set.
struct Captured {
  static inline thread_local Captured* current;

  std::atomic<bool>* is_released;
  std::list<std::vector<char>> uploads = {};

  ~Captured() { *is_released = true; }

  template <class Run>
  static const char* run(gpuStream_t stream, void* is_released, Run run) {
    [[maybe_unused]] const Relaxed relaxed;
    auto* const captured = new Captured{static_cast<std::atomic<bool>*>(is_released)};
    const gpuError_t error = give_to_graph(stream, captured, [](void* x) { delete static_cast<Captured*>(x); });
    if (error != gpu::success) return (void)gpuGetLastError(), gpu_failure(error);
    Captured* const outer = current;
    current = captured;
    const char* const failure = run();
    current = outer;
    return failure;
  }
};

// Returns a lasting copy of host data during a capture, and otherwise the data itself. A graph reads its uploads at each
// launch, long after the program's variable is gone.
inline const void* lasting(const void* from, std::size_t bytes) {
  const char* const first = static_cast<const char*>(from);
  return Captured::current ? Captured::current->uploads.emplace_back(first, first + bytes).data() : from;
}

inline gpuError_t upload(void* to, const void* from, std::size_t bytes, gpuStream_t stream) {
  return LIBNODES_GPU(MemcpyAsync)(to, lasting(from, bytes), bytes, LIBNODES_GPU(MemcpyHostToDevice), stream);
}

inline gpuError_t upload(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t width,
                         std::size_t height, gpuStream_t stream) {
  from = lasting(from, height ? (height - 1) * from_pitch + width : 0);
  return LIBNODES_GPU(Memcpy2DAsync)(to, to_pitch, from, from_pitch, width, height, LIBNODES_GPU(MemcpyHostToDevice), stream);
}

}  // namespace libnodes::call
#pragma GCC visibility pop
#endif
