// Runs a plan's steps on the host, around any function that does one GEMM.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "host_kernels.h"

#pragma GCC visibility push(hidden)
namespace libnodes::host {

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

inline void* allocate(Index count, std::size_t itemsize) {
  constexpr std::size_t huge_page = 2 << 20;
  std::size_t bytes = 0;
  void* memory = nullptr;
  if (__builtin_mul_overflow(count > 0 ? count : 1, itemsize, &bytes) ||
      posix_memalign(&memory, bytes >= 2 * huge_page ? huge_page : 64, bytes))
    throw OutOfMemory("no room for scratch space on the host");
#ifdef MADV_HUGEPAGE
  // Touching fresh memory in small pages takes longer than the permute that fills it.
  if (bytes >= 2 * huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

// Where a library's threads come from, which decides whether a batch of its GEMMs may run in parallel.
enum class Threads {
  own_pool,  // It has threads of its own, but runs small GEMMs on the caller's.
  openmp,    // It uses OpenMP's, and runs any GEMM on one thread inside a parallel region.
};

template <class OneGemm>
class Engine {
 public:
  explicit Engine(OneGemm one_gemm, Threads threads = Threads::own_pool) : one_gemm(one_gemm), threads(threads) {}

  template <class T>
  std::unique_ptr<T, Free> scratch(Index count) const {
    return std::unique_ptr<T, Free>(static_cast<T*>(allocate(count, sizeof(T))));
  }

  // Runs a batch of GEMMs, each summed over `summed`. The batch is divided among threads if its GEMMs are small.
  template <class T>
  void gemm(const Gemm<T>& first, LoopList batch, LoopList summed) const {
    const Loops loops(batch), sums(summed);
    if (loops.count == 0) return first.accumulate(sums, one_gemm);
    const Index count = loops.volume(), cores = omp_get_max_threads();
    const double each = double(first.m) * first.n * first.k * (is_complex<T> ? 8 : 1);
    const bool is_small = each <= 1 << 18, fills_cores = count % cores == 0 || count >= 8 * cores;
    const bool is_worth_it = (each + 256) * count * sums.volume() >= 8 * parallel_elements;
    const auto temporary = threads_for((each / 16 + 256) * count * sums.volume());
    share(count, is_worth_it && (is_small || (threads == Threads::openmp && fills_cores)), [&](Index at, Index last) {
      for (Cursor cursor(loops, at); at < last; ++at, cursor.next()) first.at(cursor).accumulate(sums, one_gemm);
    });
  }

  // A step without inputs scales the output by beta.
  template <class T, class Out>
  void direct(T, T beta, LoopList nest, LoopList, Out* out) const {
    const Loops loops(nest);
    if (loops.volume() == 0) return;
    Cursor at(loops, 0);
    do update(out[at.out], T(1), T(0), beta);
    while (at.next());
  }

  // A step with one input is a sum, a permute or a scaled copy.
  template <class T, class Out, class A>
  void direct(T alpha, T beta, LoopList nest, LoopList summed, Out* out,
              Input<A> a) const {
    const Loops loops(nest);
    if (loops.volume() == 0) return;
    const auto temporary = threads_for(loops.volume() * Loops(summed).volume());
    if (summed.size() > 0) return sum(alpha, beta, loops, Loops(summed), out, a);
    if constexpr (std::is_same_v<Out, A>)
      if (alpha == T(1) && beta == T(0) && !a.conjugate) return permute(loops, out, a.data);
    elementwise(alpha, beta, loops, out, [a](Index i, Index) { return load<T>(a, i); });
  }

  // A step with two inputs is an elementwise product. With a sum it would be a GEMM.
  template <class T, class Out, class A, class B>
  void direct(T alpha, T beta, LoopList nest, LoopList, Out* out, Input<A> a,
              Input<B> b) const {
    const auto temporary = threads_for(Loops(nest).volume());
    elementwise(alpha, beta, Loops(nest), out, [a, b](Index i, Index j) { return times(load<T>(a, i), load<T>(b, j)); });
  }

 private:
  OneGemm one_gemm;
  Threads threads;

  // Beside a library's own pool, makes `share` start temporary threads, as many as this much work deserves.
  TemporaryThreads threads_for(Index elements) const {
    return TemporaryThreads(threads == Threads::openmp ? 0 : std::clamp<Index>(elements >> 17, 1, omp_get_max_threads()));
  }
};

}  // namespace libnodes::host
#pragma GCC visibility pop
