// Products of a dense batch of small matrices whose shape is known at compile time. A block copies a run of them into
// shared memory unchanged, in the widest words, and adjacent threads write adjacent results.
#pragma once

#include "converting.cuh"

namespace libnodes::cuda {

// The shape, and each input's strides along the batch (0 or the matrix's size) and its two axes. The output is
// row-major.
template <int m, int n, int k, int a_batch, int a_m, int a_k, int b_batch, int b_k, int b_n>
struct Sides;

template <class T>
struct SmallWork {
  T* out;
  const T *a, *b;
  Index count;
  bool is_plain;
  Result<NumberOf<T>> result;
};

template <class T, class Shape>
struct SmallBatch;

template <class T, int m, int n, int k, int a_batch, int a_m, int a_k, int b_batch, int b_k, int b_n>
struct SmallBatch<T, Sides<m, n, k, a_batch, a_m, a_k, b_batch, b_k, b_n>> {
  // A thread takes this many rows of one column, and so reads each element of `b` once for them all.
  static constexpr int rows = lesser(m, k >= 8 ? 4 : k >= 5 ? 2 : 1), teams = ceil_div(m, rows);
  // The matrices of one block. A multiple of 4 keeps each block's first matrix aligned.
  static constexpr int matrices = std::max<int>(1, (16 << 10) / sizeof(T) / std::max(a_batch + b_batch, m * n) / 4) * 4;

  static bool fits(const Direct& step) {
    const Loops loops{{step.loops[std::max(step.loops.count - 1, 0)].extent, m * n, a_batch, b_batch}, {m, n, a_m, 0}, {n, 1, 0, b_n}};
    const auto are_same = [](const Loops& x, const Loops& y) { return x.count == y.count && !memcmp(x.at, y.at, x.count * sizeof(Loop)); };
    const auto is_aligned = [&](Operand x, int stride) {
      return x.type == step.type && !x.conjugate && reinterpret_cast<std::uintptr_t>(x.data) % (stride ? widest_access : sizeof(T)) == 0;
    };
    return step.loops.count > 0 && step.loops.volume() > 0 && are_same(step.loops, loops) && are_same(step.sums, {{k, 0, a_k, b_k}}) &&
           is_aligned(step.out, 0) && is_aligned(step.a, a_batch) && is_aligned(step.b, b_batch);
  }

  template <int size, int stride>
  __device__ static void fetch(T* to, const T* from, int count) {
    constexpr int word = widest_access / sizeof(T);
    const int all = stride ? count * size : size, in_words = stride ? all / word * word : 0;
#pragma unroll
    for (int i = 0; i < matrices * stride; i += block_threads * word)
      if (const int at = i + threadIdx.x * word; at < in_words) __pipeline_memcpy_async(to + at, from + at, widest_access);
    for (int at = in_words + threadIdx.x; at < all; at += block_threads) __pipeline_memcpy_async(to + at, from + at, sizeof(T));
  }

  __device__ static void run(const SmallWork<T>& work) {
    alignas(widest_access) __shared__ T a[a_batch ? matrices * a_batch : m * k];
    alignas(widest_access) __shared__ T b[b_batch ? matrices * b_batch : k * n];
    const Index first = Index(blockIdx.x) * matrices;
    const int count = lesser<Index>(matrices, work.count - first);
    fetch<m * k, a_batch>(a, work.a + first * a_batch, count), fetch<k * n, b_batch>(b, work.b + first * b_batch, count);
    __pipeline_commit(), __pipeline_wait_prior(0);
    __syncthreads();

    T* const out = work.out + first * (m * n);
    // If the batch shares `b`, a thread keeps its column.
    constexpr bool keeps = b_batch == 0 && n <= block_threads;
    constexpr unsigned threads = keeps ? block_threads / n * n : block_threads;
    T right[k];
    for (unsigned item = threadIdx.x; threadIdx.x < threads && item < unsigned(count * teams * n); item += threads) {
      const unsigned column = item % n, team = item / n % teams, matrix = item / (n * teams);
#pragma unroll
      for (int i = 0; i < k; ++i)
        if (!keeps || item < threads) right[i] = b[matrix * b_batch + i * b_k + column * b_n];
#pragma unroll
      for (int r = 0; r < rows; ++r) {
        const unsigned row = team + r * teams;
        if (m % rows && row >= m) break;
        T sum{};
#pragma unroll
        for (int i = 0; i < k; ++i) sum = multiply_add(a[matrix * a_batch + row * a_m + i * a_k], right[i], sum);
        const unsigned at = (matrix * m + row) * n + column;
        if (work.is_plain) out[at] = sum;
        else put_converted(work.result, first * (m * n) + at, sum);
      }
    }
  }
};

template <class T, class Shape>
__global__ void __launch_bounds__(block_threads) multiply_small(const __grid_constant__ SmallWork<T> work) {
  SmallBatch<T, Shape>::run(work);
}

// Runs a step, or returns false without doing anything if the step is not a dense, aligned batch of this shape.
template <class T, class Shape>
bool small(const Direct& step, const Queue& queue) {
  using Batch = SmallBatch<T, Shape>;
  if (!Batch::fits(step)) return false;
  const SmallWork<T> work{static_cast<T*>(const_cast<void*>(step.out.data)), static_cast<const T*>(step.a.data),
                          static_cast<const T*>(step.b.data), step.loops[step.loops.count - 1].extent,
                          step.is_plain(), Result<NumberOf<T>>(step)};
  queue.launch(multiply_small<T, Shape>, ceil_div(work.count, Batch::matrices), work);
  return true;
}

}  // namespace libnodes::cuda
