// As much of HIP as our kernels use, on the emulator of cuda_runtime.h.
#pragma once

#include "../cuda_runtime.h"

template <class T>
T __shfl(T value, int lane, int width) {
  const int own = threadIdx.x % emulator::warp_size;
  return emulator::shuffle(value, own / width * width + lane % width);
}

template <class T>
T __shfl_down(T value, int distance, int width) {
  const int own = threadIdx.x % width;
  return __shfl(value, own + distance < width ? own + distance : own, width);
}

constexpr int warpSize = emulator::warp_size;
inline unsigned long long __ballot(int vote) { return emulator::ballot(vote); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_wave_barrier() { emulator::shuffle(0, 0); }
inline void __builtin_amdgcn_s_sleep(int) { __nanosleep(0); }

enum hipError_t { hipSuccess, hipErrorOutOfMemory };
enum { hipDeviceAttributeMultiprocessorCount, hipMemAllocationTypePinned, hipMemLocationTypeDevice, hipMemPoolAttrReleaseThreshold };
using hipStream_t = cudaStream_t;
using hipMemPool_t = void*;

struct hipMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};

inline const char* hipGetErrorString(hipError_t) { return "an error"; }
inline hipError_t hipGetLastError() { return hipSuccess; }
inline hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
inline hipError_t hipDeviceGetAttribute(int* processors, int, int) { return *processors = 2, hipSuccess; }
inline hipError_t hipMemPoolCreate(hipMemPool_t*, const hipMemPoolProps*) { return hipSuccess; }
inline hipError_t hipMemPoolSetAttribute(hipMemPool_t, int, void*) { return hipSuccess; }
inline hipError_t hipMemPoolDestroy(hipMemPool_t) { return hipSuccess; }
inline hipError_t hipHostMalloc(void** memory, std::size_t bytes, unsigned) { return *memory = std::malloc(bytes), hipSuccess; }
inline hipError_t hipFreeAsync(void* memory, hipStream_t) { return std::free(memory), hipSuccess; }

inline hipError_t hipMallocFromPoolAsync(void** memory, std::size_t bytes, hipMemPool_t, hipStream_t) {
  return *memory = std::memset(std::malloc(bytes), 0xff, bytes), hipSuccess;
}

inline hipError_t hipMemsetAsync(void* memory, int value, std::size_t bytes, hipStream_t) {
  return std::memset(memory, value, bytes), hipSuccess;
}

enum { hipMemcpyDeviceToHost };
enum hipStreamCaptureStatus { hipStreamCaptureStatusNone };
inline hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) { return *status = {}, hipSuccess; }
inline hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
inline hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int, hipStream_t) {
  return std::memcpy(to, from, bytes), hipSuccess;
}

template <class Kernel>
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, int) {
  return *blocks = 1, hipSuccess;
}

// Holds the launch parameters that stand between <<< and >>>.
struct Launch {
  dim3 blocks, threads;
  int shared_bytes;
  Launch(dim3 blocks, dim3 threads, int shared_bytes, hipStream_t) : blocks(blocks), threads(threads), shared_bytes(shared_bytes) {}

  void operator()(std::function<void()> kernel) const { emulator::kernel = kernel, emulator::run_grid(blocks, threads.x, shared_bytes); }
};

#define hipLaunchKernelGGL(kernel, blocks, threads, shared, stream, ...) \
  Launch(blocks, threads, shared, stream)([&] { kernel(__VA_ARGS__); })
