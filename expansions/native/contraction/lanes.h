// Products in which little is used twice: many sums run side by side, along one loop of the result.
#pragma once

#include "boxes.h"

namespace libnodes::native {

template <class T>
void side_by_side(const Product<T>& p, const Loops& loops, int chosen) {
  constexpr Index most = 4096 / sizeof(T), group = 256;
  const Loop lane = loops[chosen];
  const Loops others = loops.without(chosen);
  // Where the operands are read again for other results, they should be found in the cache.
  const bool rereads = reach(others, &Loop::a) + reach(others, &Loop::b) < 2 * others.volume();
  const Index width = rereads ? most / 8 : most;
  T total[most], partial[most];
  const auto add = [&](Index count, Index a, Index b, Index along_a, Index along_b) __attribute__((always_inline)) {
    const Input<T> x{p.a.data + a, p.a.conjugate}, y{p.b.data + b, p.b.conjugate};
    for (Index i = 0; i < count; ++i) partial[i] += host::times(host::load<T>(x, i * along_a), host::load<T>(y, i * along_b));
  };
  for (Index start = 0; start < lane.extent; start += width) {
    const Index count = std::min(width, lane.extent - start);
    Cursor at(others, 0), step(p.sums, 0);
    do {
      std::fill_n(total, count, T(0));
      // In groups, so that a long sum does not stall at the precision of its total.
      for (bool has_more = true; has_more;) {
        std::fill_n(partial, count, T(0));
        for (Index k = 0; k < group && has_more; ++k, has_more = step.next()) {
          const Index a = at.a + step.a + start * lane.a, b = at.b + step.b + start * lane.b;
          if (lane.a == 1 && lane.b == 1) add(count, a, b, 1, 1);
          else if (lane.a == 0 && lane.b == 1) add(count, a, b, 0, 1);
          else add(count, a, b, lane.a, lane.b);
        }
        for (Index i = 0; i < count; ++i) total[i] += partial[i];
      }
      T* const c = p.c + at.out + start * lane.out;
      if (lane.out == 1 && p.alpha == T(1) && p.beta == T(0)) std::copy_n(total, count, c);
      else for (Index i = 0; i < count; ++i) host::update(c[i * lane.out], p.alpha, total[i], p.beta);
    } while (at.next());
  }
}

}  // namespace libnodes::native
