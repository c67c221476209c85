// A reduction for a loop that a block of GPU threads runs together. Include it after DaCe's headers.
#pragma once

#if defined(__CUDACC__) || defined(__HIPCC__)
namespace libnodes {

// Combines the values of all threads of the block, always in the same order, and gives the result to every thread.
template <class T, class Combine>
__device__ __forceinline__ T across_team(T value, Combine combine) {
  constexpr int lanes = 32, words = (sizeof(T) + 3) / 4;
  __shared__ unsigned of_warps[lanes][words];
  unsigned bits[words] = {};
  const auto from = [](const unsigned* source) {
    T x;
    __builtin_memcpy(static_cast<void*>(&x), source, sizeof x);
    return x;
  };
  const auto within_warp = [&](unsigned count) {
    for (unsigned bit = 1; bit < count; bit *= 2) {
      __builtin_memcpy(bits, &value, sizeof value);
#ifdef __HIPCC__
      for (unsigned& word : bits) word = __shfl_xor(word, bit);
#else
      for (unsigned& word : bits) word = __shfl_xor_sync(~0u, word, bit);
#endif
      value = threadIdx.x & bit ? combine(from(bits), value) : combine(value, from(bits));
    }
  };
  within_warp(lanes);
  __syncthreads();  // Wait until all threads have read the previous result, and any other data that is written next.
  if (blockDim.x == lanes) return value;
  if (threadIdx.x % lanes == 0) __builtin_memcpy(of_warps[threadIdx.x / lanes], &value, sizeof value);
  __syncthreads();
  value = from(of_warps[threadIdx.x % (blockDim.x / lanes)]);
  within_warp(blockDim.x / lanes);
  return value;
}

}  // namespace libnodes
#endif
