// What the pipelined kernel needs of an NVIDIA GPU, from sm_80 on. No other GPU runs that kernel.
#pragma once

#include "../platform.cuh"

namespace libnodes::cuda::contraction {

using CachePolicy = std::uint64_t;

// Returns the policy for an operand's loads. The cache evicts the lines of a streamed operand first, and so need not
// write back other lines to make room.
__device__ inline CachePolicy cache_policy([[maybe_unused]] bool streams) {
  CachePolicy policy = 0;
#if __CUDA_ARCH__ >= 800
  if (streams) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  else asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
#endif
  return policy;
}

// Starts an asynchronous copy into shared memory. It does nothing unless `writes` is set, and writes zeros unless
// `reads` is set too.
template <int bytes>
__device__ void copy_or_clear(void* to, const void* from, bool writes, bool reads, [[maybe_unused]] CachePolicy policy) {
#if __CUDA_ARCH__ >= 800
#define LIBNODES_COPY(level)                                                                          \
  asm volatile("{ .reg .pred w, z; setp.ne.b32 w, %2, 0; setp.eq.b32 z, %3, 0;"                       \
               "@w cp.async." level ".shared.global.L2::cache_hint [%0], [%1], %4, z, %5; }"          \
               ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(int(writes)), "r"(int(reads)), "n"(bytes), "l"(policy))
  if constexpr (bytes == 16) LIBNODES_COPY("cg");
  else LIBNODES_COPY("ca");
#undef LIBNODES_COPY
#else
  if (writes && reads) __pipeline_memcpy_async(to, from, bytes);
  else if (writes) memset(to, 0, bytes);
#endif
}

// Returns the warp's index. The shuffle tells the compiler that all lanes have the same value, so that it keeps derived
// values in uniform registers.
__device__ inline int own_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Makes the compiler keep a pointer to global memory, rather than compute it again for each use.
template <class T>
__device__ T* kept(T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// A barrier for the block. Unlike __syncthreads, it lets the warps wait at different places in the code.
__device__ inline void meet_at_barrier() {
#ifdef __CUDA_ARCH__
  asm volatile("barrier.sync 0;" ::: "memory");
#else
  __syncthreads();
#endif
}

struct Gpu {
  int processors;
  int shared_bytes = 49 << 10;  // For a whole multiprocessor. Each block takes 1 KiB more than it asks for.
};

inline Gpu current_gpu(int processors) {
  Gpu gpu{processors};
#ifdef __NVCC__
  int device = 0;
  check(cudaGetDevice(&device), "asking for the GPU");
  check(cudaDeviceGetAttribute(&gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device), "asking for the GPU");
#endif
  return gpu;
}

// Raises a kernel's limit on shared memory. It always sets the maximum, since another thread may be about to launch the
// same kernel with another size.
template <class Kernel>
void allow_all_shared_memory([[maybe_unused]] Kernel kernel, [[maybe_unused]] const Gpu& gpu) {
#ifdef __NVCC__
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.shared_bytes - 1024), "sizing a product");
#endif
}

}  // namespace libnodes::cuda::contraction
