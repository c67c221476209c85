// A contraction seen as a batch of matrix products, each of whose sides is a nest of loops.
#pragma once

#include <unistd.h>

#include "../nests.h"
#include "../shuffles.h"
#include "request.h"

namespace libnodes::native {

constexpr Index line_bytes = 64;

// Returns the size of the L2 cache, the largest cache that a core has to itself.
inline Index cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return std::clamp<Index>(reported, 256 << 10, 2 << 20);
#endif
  return 512 << 10;
}

// Returns the associativity of the L1 cache, which is how many addresses a page apart it can hold at once.
inline Index cache_ways() {
#ifdef _SC_LEVEL1_DCACHE_ASSOC
  static const Index reported = sysconf(_SC_LEVEL1_DCACHE_ASSOC);
  if (reported > 0) return reported;
#endif
  return 8;
}

// Applies the epilogue to each part of c once it is complete, while it is still in the cache.
struct Finisher {
  const Finish* finish = nullptr;
  Index origin = 0;

  void operator()(Index at, const Loops& block) const {
    if (!finish) return;
    Loops kept;
    for (int i = 0; i < block.count; ++i)
      if (block.at[i].out) kept.push({block.at[i].extent, block.at[i].out});
    const Loops loops = ordered(kept, &Loop::out), rest = loops.without(0);
    Cursor row(rest, 0);
    do run(at + row.out, loops[0].out, loops[0].extent);
    while (row.next());
  }

  void run(Index at, Index stride, Index count) const {
    const Index length = stride == 1 ? count : 1;
    for (Index i = 0; finish && i < count; i += length) (*finish)(origin + at + i * stride, origin + at + i * stride + length);
  }
};

// The same nest with the strides of a and b exchanged.
inline Loops exchanged(Loops loops) {
  for (int i = 0; i < loops.count; ++i) std::swap(loops.at[i].a, loops.at[i].b);
  return loops;
}

template <class T>
struct Product {
  T alpha, beta;
  T* c;
  Input<T> a, b;
  Loops batch, rows, columns, sums;  // The rows move through a and c, and the columns through b and c.

  Product(T alpha, T beta, T* c, Input<T> a, Input<T> b, const Loops& loops, const Loops& summed)
      : alpha(alpha), beta(beta), c(c), a(a), b(b),
        sums(ordered(summed, reach(loops, &Loop::a) > reach(loops, &Loop::b) ? &Loop::a : &Loop::b)) {
    const Loops kept = ordered(loops, &Loop::out);
    for (int i = 0; i < kept.count; ++i) (!kept.at[i].b ? rows : !kept.at[i].a ? columns : batch).push(kept.at[i]);
  }

  Loops kept() const { return joined(joined(columns, rows), batch); }
  Loops all() const { return joined(kept(), sums); }

  // Whether b is too large to be in any cache. Only then do the kernels that stream it gain by prefetching.
  bool streams_b_from_memory() const { return reach(all(), &Loop::b) * Index(sizeof(T)) > 8 * cache_bytes(); }

  // The same product with the roles of a and b exchanged.
  Product swapped() const { return Product(alpha, beta, c, b, a, exchanged(kept()), exchanged(sums)); }
};

// Returns the smallest stride of a nest in an operand, or INT64_MAX if the nest does not move through it.
inline Index least(const Loops& loops, Stride stride) {
  const int i = loops.fastest(stride);
  return i < 0 ? INT64_MAX : std::abs(loops.at[i].*stride);
}

// Returns by how many elements each row starts after a cache line does; NumPy's arrays are mostly not aligned. With
// vectors as wide as a cache line, each load then touches two lines, which halves the cache's bandwidth. Returns 0 for
// narrower vectors, or if the rows differ in their alignment.
template <class T>
Index misalignment(const T* first_row, Index pitch) {
  const Index bytes = reinterpret_cast<std::uintptr_t>(first_row) % line_bytes;
  return vector_bytes == line_bytes && bytes % sizeof(T) == 0 && pitch % lanes<T> == 0 ? bytes / sizeof(T) : 0;
}

// Returns this thread's instance of Space. It is kept between calls, since page faults cost more than a small product
// does.
template <class Space>
Space& workspace() {
  thread_local std::unique_ptr<void, host::Free> memory;
  if (!memory) memory.reset(new (host::allocate(1, sizeof(Space))) Space);
  return *static_cast<Space*>(memory.get());
}

}  // namespace libnodes::native
