// The differences between CUDA and HIP in device code. The kernels use CUDA's names, which this file defines for HIP.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>

#include "status.h"

namespace libnodes::cuda {

// A kernel that starts early computes its addresses while the previous kernel on the stream finishes (programmatic
// dependent launch). Each of its threads must call await_earlier_kernels before it touches global memory.
enum class Start { in_turn, early };

}  // namespace libnodes::cuda

#ifndef __HIPCC__

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>

namespace libnodes::cuda {

constexpr int warp_threads = 32;
constexpr std::int64_t most_threads = INT64_MAX;  // The limit for one launch along x. CUDA limits only the blocks.
constexpr bool starts_blocks_in_order = true;    // CUB's scans rely on this too. Otherwise blocks draw numbers from a counter.

using Votes = unsigned;  // A bit for each lane.
__device__ inline int count_of(Votes votes) { return __popc(votes); }

#ifdef __CUDA_ARCH_LIST__
constexpr int oldest_architecture = std::min({__CUDA_ARCH_LIST__});
#else
constexpr int oldest_architecture = 0;
#endif

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A hint to fetch the line around an address into the cache.
__device__ inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Loads with the hint that the cache should evict this line first, rather than write back another to make room. `Word`
// is an unsigned integer or a uint4.
template <class Word>
__device__ Word load_streaming(const Word* from) {
  return __ldcs(from);
}

inline cudaError_t allocate_pinned(void** memory, std::size_t bytes) { return cudaMallocHost(memory, bytes); }

template <class Work>
cudaError_t launch_kernel(void (*kernel)(Work), dim3 blocks, dim3 threads, cudaStream_t stream, const Work& work,
                          int shared_bytes, [[maybe_unused]] Start start) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks, config.blockDim = threads, config.stream = stream, config.dynamicSmemBytes = shared_bytes;
#if CUDART_VERSION >= 12030  // Older runtimes cannot capture an early launch in a graph.
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early, config.numAttrs = start == Start::early && oldest_architecture >= 900;
#endif
  return cudaLaunchKernelEx(&config, kernel, work);
}

}  // namespace libnodes::cuda

#else

#include <hip/hip_runtime.h>
// hip_fp16.h needs the runtime's header first.
#include <hip/hip_fp16.h>

#undef __grid_constant__
#define __grid_constant__

namespace libnodes::cuda {

// The warp size is a build flag, since host code needs it to divide the work. With 32, a wavefront of 64 acts as two
// warps.
constexpr int warp_threads = LIBNODES_WAVEFRONT;
constexpr std::int64_t most_threads = UINT32_MAX;
constexpr bool starts_blocks_in_order = false;

constexpr int oldest_architecture = 0;  // This counts only NVIDIA's architectures.

__device__ inline void await_earlier_kernels() {}
__device__ inline void prefetch(const void*) {}

template <class Word>
__device__ Word load_streaming(const Word* from) {
  return *from;
}

inline hipError_t allocate_pinned(void** memory, std::size_t bytes) { return hipHostMalloc(memory, bytes, 0); }

template <class Work>
hipError_t launch_kernel(void (*kernel)(Work), dim3 blocks, dim3 threads, hipStream_t stream, const Work& work,
                         int shared_bytes, Start) {
  hipLaunchKernelGGL(kernel, blocks, threads, shared_bytes, stream, work);
  return hipGetLastError();
}

// HIP has no asynchronous copies into shared memory, so these copy at once.
__device__ inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) { __builtin_memcpy(to, from, bytes); }
__device__ inline void __pipeline_commit() {}
__device__ inline void __pipeline_wait_prior(int) {}

// The mask is ignored, since a wavefront runs in lockstep and our shuffles use all of its lanes.
template <class T>
__device__ T __shfl_sync(unsigned, T value, int lane) {
  return __shfl(value, lane, warp_threads);
}

template <class T>
__device__ T __shfl_down_sync(unsigned, T value, int distance) {
  return __shfl_down(value, distance, warp_threads);
}

__device__ inline void __syncwarp() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}

using Votes = unsigned long long;
__device__ inline int count_of(Votes votes) { return __popcll(votes); }

__device__ inline Votes __ballot_sync(unsigned, bool vote) {
  return __ballot(vote) >> (threadIdx.x % warpSize & -warp_threads) & ~0ull >> (64 - warp_threads);
}

__device__ inline void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }

// We define bfloat16 ourselves, since HIP's type has changed its name and its header between releases.
struct __nv_bfloat16 {
  std::uint16_t bits;

  __nv_bfloat16() = default;
  __host__ __device__ explicit __nv_bfloat16(float x) {
    const auto wide = __builtin_bit_cast(std::uint32_t, x), to_even = 0x7fff + (wide >> 16 & 1);
    bits = x != x ? 0x7fff : (wide + to_even) >> 16;
  }
};

__host__ __device__ inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16(x); }
__host__ __device__ inline float __bfloat162float(__nv_bfloat16 x) { return __builtin_bit_cast(float, std::uint32_t(x.bits) << 16); }

// Converts through a float that is rounded to odd, so that the two roundings give the result of a single one.
__host__ __device__ inline __half __double2half(double x) {
  const float near = x;
  auto bits = __builtin_bit_cast(std::uint32_t, near);
  if (near < x || near > x) bits = (bits - (x > 0 ? near > x : near < x)) | 1;
  return __float2half(__builtin_bit_cast(float, bits));
}

}  // namespace libnodes::cuda

#endif
