// The kernel for products with little reuse of data. It vectorises along one loop of the result, so that each lane has
// its own sum.
#pragma once

#include "blocks.h"

namespace libnodes::native {

template <class T>
class SideBySide {
  using V = Elements<T>;
  static constexpr Index most = (16 << 10) / sizeof(T);
  static constexpr Index group = 256;  // Steps are summed in groups of this many, which keeps a long sum accurate.

 public:
  SideBySide(const Product<T>& p, const Loops& kept, int chosen) : p(p), lane(kept[chosen]), others(kept.without(chosen)), is_from_memory(p.streams_b_from_memory()) {}

  void run() {
    // If the operands are read again for other results, take narrow pieces, so that they are still in the cache by
    // then.
    const bool rereads = reach(others, &Loop::a) + reach(others, &Loop::b) < 2 * others.volume();
    const Index width = round_up(ceil_div(lane.extent, ceil_div(lane.extent, rereads ? 512 / sizeof(T) : most)), lanes<T>);
    const Loop along = p.sums[0];
    const Loops outer = p.sums.without(0);
    for (Index start = 0; start < lane.extent; start += width) {
      const Index count = std::min(width, lane.extent - start);
      Cursor at(others, 0), step(outer, 0);
      do {
        std::fill_n(total, count, T(0));
        do
          for (Index k = 0; k < along.extent; k += group) {
            const T* const a = p.a.data + at.a + step.a + start * lane.a + k * along.a;
            const T* const b = p.b.data + at.b + step.b + start * lane.b + k * along.b;
            add(a, b, count, std::min(group, along.extent - k));
          }
        while (step.next());
        T* const c = p.c + at.out + start * lane.out;
        if (lane.out == 1 && p.alpha == T(1) && p.beta == T(0)) std::copy_n(total, count, c);
        else for (Index i = 0; i < count; ++i) host::update(c[i * lane.out], p.alpha, total[i], p.beta);
      } while (at.next());
    }
  }

 private:
  const Product<T>& p;
  const Loop lane;
  const Loops others;
  const bool is_from_memory;
  alignas(line_bytes) T total[most], partial[most];

  void add(const T* a, const T* b, Index count, Index steps) {
    const Loop along = p.sums[0];
    const bool is_plain = lane.b == 1 && !p.a.conjugate && !p.b.conjugate;
    std::fill_n(partial, round_up(count, lanes<T>), T(0));
    if (is_plain && lane.a == 0 && count % lanes<T> == 0 && count <= 8 * lanes<T> && !is_from_memory) in_registers<8>(a, b, count, steps);
    else if (is_plain && lane.a == 0) in_vectors<true, 4>(a, b, count, steps);
    else if (is_plain && lane.a == 1) in_vectors<false, 4>(a, b, count, steps);
    else
      for (Input<T> x{a, p.a.conjugate}, y{b, p.b.conjugate}; steps > 0; --steps, x.data += along.a, y.data += along.b)
        for (Index i = 0; i < count; ++i) partial[i] += host::times(host::load<T>(x, i * lane.a), host::load<T>(y, i * lane.b));
    for (Index i = 0; i < count; ++i) total[i] += partial[i];
  }

  // Keeps the sums of a short row of whole vectors in registers. In memory, each addition would wait for the previous
  // store.
  template <int vectors>
  __attribute__((noinline)) void in_registers(const T* a, const T* b, Index count, Index steps) {
    if constexpr (vectors > 1)
      if (count < vectors * lanes<T>) return in_registers<vectors - 1>(a, b, count, steps);
    V sums[vectors];
    unrolled<vectors>([&](auto v) { sums[v] = V{}; });
    const Loop along = p.sums[0];
    const Index shift = vectors > 1 ? misalignment(b, along.b) : 0;
    const auto sum = [&](auto read_first) __attribute__((always_inline)) {
      for (b -= shift; steps > 0; --steps, a += along.a, b += along.b)
        unrolled<vectors>([&](auto v) { sums[v] = multiply_add(sums[v], *a, v == 0 ? read_first(b) : get<V>(b + v * lanes<T>)); });
      unrolled<vectors>([&](auto v) { put(static_cast<void*>(partial + v * lanes<T>), sums[v]); });
    };
    if (shift == 0) return sum(get<V>);
    // The two ends of the row share the first vector.
    const Part<T> start(shift, lanes<T> - shift), end(0, shift);
    sum([&](const T* line) { return start.get(line, end.get(line + vectors * lanes<T>)); });
    std::rotate(partial, partial + shift, partial + count);
  }

  // Adds `depth` steps at a time, and prefetches the next ones.
  template <bool broadcasts, int depth>
  __attribute__((noinline)) void in_vectors(const T* a, const T* b, Index count, Index steps) {
    const Index down_a = p.sums[0].a, down_b = p.sums[0].b, whole = count / lanes<T> * lanes<T>;
    const Part<T> rest(0, count - whole);
    for (; steps >= depth; steps -= depth, a += depth * down_a, b += depth * down_b) {
      T factors[depth];
      for (int k = 0; k < depth; ++k) factors[k] = a[k * down_a];
      const auto add = [&](Index i, auto read) __attribute__((always_inline)) {
        V sum = get<V>(partial + i);
#pragma GCC unroll 4
        for (int k = 0; k < depth; ++k) {
          __builtin_prefetch(b + (k + depth) * down_b + i);
          if constexpr (broadcasts) sum = multiply_add(sum, factors[k], read(b + k * down_b + i));
          else sum += multiplied<T>(read(a + k * down_a + i), read(b + k * down_b + i));
        }
        put(static_cast<void*>(partial + i), sum);
      };
      for (Index i = 0; i < whole; i += lanes<T>) add(i, get<V>);
      if (whole < count) add(whole, [&](const T* from) { return rest.get(from); });
    }
    if constexpr (depth > 1) in_vectors<broadcasts, 1>(a, b, count, steps);
  }
};

}  // namespace libnodes::native
