// As much of CUDA as our kernels use, on the CPU.
//
// Blocks run one after another, and a block's threads are fibers. A warp runs as far as it can before the next one
// starts, so a missing barrier gives a wrong answer in one of the two orders. A block that waits for one that has not
// run, and a barrier or a shuffle that only some threads reach, end the process.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#ifndef __HIPCC__
#define __CUDACC__
#define LIBNODES_WAVEFRONT 32
#endif
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  unsigned x, y;
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int warp_size = LIBNODES_WAVEFRONT, most_threads = 1024, stack_size = 1 << 17;
enum class State { running, at_shuffle, at_barrier, done };

struct Fiber {
  void* resume[5];
  State state;
  int shuffles;
  std::uint64_t offered[2];  // Double-buffered: a thread may reach its next shuffle before the others read this one.
};

#ifdef __HIPCC__
constexpr bool starts_blocks_in_order = false;
#else
constexpr bool starts_blocks_in_order = true;
#endif

inline bool is_reversed = false;  // The order of blocks, of warps and of lanes.
inline std::size_t most_shared_bytes = 48 << 10;
inline Fiber fibers[most_threads];
inline void* scheduler[5];
inline std::function<void()> kernel;
inline void (*give_shared_memory)(std::size_t bytes) = [](std::size_t) {};  // This is called before each block.

[[noreturn]] inline void fail(const char* why) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, why);
  std::abort();
}

// swapcontext makes a system call each time, so it only starts the fibers.
__attribute__((noinline, no_sanitize("address"))) inline void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline, no_sanitize("address"))) inline void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

inline void pause(State state) {
  fibers[threadIdx.x].state = state;
  transfer(fibers[threadIdx.x].resume, scheduler);
}

inline void work_for_ever() {
  while (true) pause(State::done), kernel();
}

__attribute__((noinline)) inline void start_fiber() {
  alignas(64) static char stacks[most_threads][stack_size];
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[threadIdx.x], 0, stack_size};
  makecontext(&context, work_for_ever, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

inline unsigned in_order(unsigned i, unsigned count) { return is_reversed ? count - 1 - i : i; }

inline State run_warp(int warp) {
  Fiber* const lanes = fibers + warp * warp_size;
  do {
    for (int i = 0; i < warp_size; ++i) {
      threadIdx.x = warp * warp_size + in_order(i, warp_size);
      transfer(scheduler, fibers[threadIdx.x].resume);
    }
    for (int i = 0; i < warp_size; ++i)
      if (lanes[i].state != lanes[0].state) fail("the threads of a warp wait for different things");
  } while (lanes[0].state == State::at_shuffle);
  return lanes[0].state;
}

inline void run_block(int warps) {
  for (int done = 0; done < warps;) {
    for (int i = 0; i < warps; ++i) done += run_warp(in_order(i, warps)) == State::done;
    if (done % warps) fail("only some warps reach a barrier");
  }
}

inline void run_grid(dim3 blocks, unsigned threads, std::size_t shared_bytes) {
  static unsigned started = 0;
  if (blocks.x == 0 || threads % warp_size || threads > most_threads || shared_bytes > most_shared_bytes) fail("the launch has a wrong shape");
  for (; started < threads; ++started) threadIdx.x = started, start_fiber();
  gridDim = blocks, blockDim = threads;
  for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y)
    for (unsigned i = 0; i < blocks.x; ++i)
      blockIdx.x = starts_blocks_in_order ? i : in_order(i, blocks.x), give_shared_memory(shared_bytes), run_block(threads / warp_size);
}

template <class T>
T shuffle(T value, int lane) {
  const int turn = fibers[threadIdx.x].shuffles++ % 2;
  std::memcpy(fibers[threadIdx.x].offered + turn, &value, sizeof value);
  pause(State::at_shuffle);
  std::memcpy(&value, fibers[threadIdx.x / warp_size * warp_size + lane].offered + turn, sizeof value);
  return value;
}

inline std::uint64_t ballot(bool vote) {
  shuffle(std::uint64_t(vote), 0);
  const int turn = (fibers[threadIdx.x].shuffles - 1) % 2;
  std::uint64_t votes = 0;
  for (int lane = 0; lane < warp_size; ++lane) votes |= fibers[threadIdx.x / warp_size * warp_size + lane].offered[turn] << lane;
  return votes;
}

}  // namespace emulator

inline void __syncthreads() { emulator::pause(emulator::State::at_barrier); }

inline bool __syncthreads_or(bool vote) {
  static bool any;
  any = false, __syncthreads();
  any |= vote, __syncthreads();
  vote = any, __syncthreads();
  return vote;
}

inline unsigned __shfl_sync(unsigned, unsigned value, int lane) { return emulator::shuffle(value, lane); }

inline unsigned __shfl_xor_sync(unsigned, unsigned value, int bit) { return emulator::shuffle(value, threadIdx.x % emulator::warp_size ^ bit); }

template <class T>
T __shfl_down_sync(unsigned, T value, int distance) {
  const int own = threadIdx.x % emulator::warp_size;
  return emulator::shuffle(value, own + distance < emulator::warp_size ? own + distance : own);
}

inline unsigned __ballot_sync(unsigned, bool vote) { return emulator::ballot(vote); }

#ifndef __HIPCC__
inline void __syncwarp() { emulator::shuffle(0, 0); }
#endif

template <class T>
T __ldcs(const T* from) {
  return *from;
}

inline void __nanosleep(unsigned) { emulator::fail("it waits for what no earlier block has written"); }

template <class T>
T atomicAdd(T* counter, T amount) {
  return (*counter += amount) - amount;
}

template <class T>
void atomicMax(T* greatest, T value) {
  if (value > *greatest) *greatest = value;
}

inline double __dmul_rn(double a, double b) { return a * b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
using cudaStream_t = struct Stream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
  std::size_t dynamicSmemBytes;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "an error"; }

inline cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t) {
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMallocHost(void** memory, std::size_t bytes) { return *memory = std::malloc(bytes), cudaSuccess; }

enum { cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) { return *status = {}, cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, int, cudaStream_t) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}

template <class Work>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Work), const Work& work) {
  emulator::kernel = [&] { kernel(work); };
  emulator::run_grid(config->gridDim, config->blockDim.x, config->dynamicSmemBytes);
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, int) {
  return *blocks = 1, cudaSuccess;
}
