// The base of our GPU routines: hardware constants, warp shuffles, scratch memory and kernel launches.
#pragma once

#include <algorithm>
#include <cstring>

#include "steps.h"

#include "../shared/gpu/device.h"
#include "../shared/gpu/indexing.cuh"
#include "routines.h"

namespace libnodes::cuda {

constexpr int block_threads = 256;
constexpr int widest_access = 16;      // In bytes.
constexpr int bank_row = 128;          // The bytes of shared memory that span all 32 banks once.
// About the number of blocks that a large GPU runs at once. It is a constant, so that sums are the same on every GPU.
constexpr int blocks_to_fill = 1024;
constexpr Index most_blocks = std::min<Index>(INT_MAX, most_threads / block_threads);

// Dynamic shared memory, whose size the launch sets.
extern __shared__ uint4 shared_memory[];

// Returns the value that another lane of the warp holds. The whole warp must call it.
template <class T>
__device__ T from_lane(T value, int lane) {
  constexpr int count = (sizeof(T) + 3) / 4;
  unsigned words[count] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < count; ++i) words[i] = __shfl_sync(~0u, words[i], lane & (warp_threads - 1));
  memcpy(&value, words, sizeof(T));
  return value;
}

__device__ inline void back_off() { __nanosleep(20); }

// An operand of at least this many bytes is loaded as streaming data, since it would only evict other data from the
// cache.
constexpr Index least_streamed = 8 << 20;

template <class T>
__device__ T load(const T* from, bool streams) {
  if constexpr (alignof(T) == sizeof(T))
    if (streams) {
      using Word = std::conditional_t<sizeof(T) == 16, uint4, std::conditional_t<sizeof(T) == 8, unsigned long long,
                   std::conditional_t<sizeof(T) == 4, unsigned, std::conditional_t<sizeof(T) == 2, unsigned short, unsigned char>>>>;
      const Word word = load_streaming(reinterpret_cast<const Word*>(from));
      T x;
      memcpy(static_cast<void*>(&x), &word, sizeof x);
      return x;
    }
  return *from;
}

struct Release {
  Device* device;
  cudaStream_t stream;
  void operator()(void* memory) const { device->release(memory, stream); }
};

template <class T>
using Scratch = std::unique_ptr<T, Release>;

// A stream for launches, and the device that provides scratch memory.
struct Queue {
  Device& device;
  cudaStream_t stream;

  template <class T>
  Scratch<T> scratch(Index count) const {
    return {static_cast<T*>(device.allocate(count, sizeof(T), stream)), Release{&device, stream}};
  }

  template <class T>
  void clear(T* memory, Index count) const {
    check(cudaMemsetAsync(memory, 0, count * sizeof(T), stream), "clearing memory");
  }

  template <Start start = Start::in_turn, class Work>
  void launch(void (*kernel)(Work), Index blocks, const Work& work, int threads = block_threads, int shared_bytes = 0) const {
    static_assert(sizeof(Work) <= 4096, "a kernel's parameters are limited");
    if (blocks > most_blocks) throw std::length_error("an array is too large for one launch on the GPU");
    check(launch_kernel(kernel, dim3(blocks), dim3(threads), stream, work, shared_bytes, start), "launching a kernel");
  }
};

template <class Result, class Job>
Job job_of(Result (*routine)(const Job&, const Queue&));

}  // namespace libnodes::cuda

// Makes an instantiation the one function that its library exports.
#define LIBNODES_EXPORT_ROUTINE(...)                                                                             \
  namespace libnodes::cuda {                                                                                     \
  using Job = decltype(job_of(&__VA_ARGS__));                                                                    \
  extern "C" __attribute__((visibility("default"))) Job::Result libnodes_routine(const Job& job, Device& device, \
                                                                                 void* stream) {                 \
    return __VA_ARGS__(job, Queue{device, cudaStream_t(stream)});                                                \
  }                                                                                                              \
  }
