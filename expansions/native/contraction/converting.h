// Multiplies operands whose types differ from that of the arithmetic, by converting one cache-sized block at a time.
#pragma once

#include "choice.h"
#include "request.h"

namespace libnodes::native {

// c = alpha * sums + beta * c for one run of c. It overwrites `sums`.
template <class T>
void update_run(const Operand<T>& c, Index at, Index stride, T* sums, Index count, T alpha, T beta) {
  constexpr Index most = 256;
  for (Index start = 0; (alpha != T(1) || beta != T(0)) && start < count; start += most) {
    const Index length = std::min(most, count - start);
    T old[most] = {};
    if (beta != T(0)) c.read(old, c.data, at + start * stride, stride, length);
    for (Index i = 0; i < length; ++i) host::update(old[i], alpha, sums[start + i], beta), sums[start + i] = old[i];
  }
  c.write(c.data, at, stride, sums, count);
}

// Copies a block of an operand to and from a dense buffer of T.
template <class T>
class Staged {
 public:
  // Replaces the operand's strides in `block` by those of the copy.
  Staged(const Operand<T>& operand, Loops& block, Stride stride, T* copy) : operand(operand), copy(copy) {
    Loops left = block;
    Index size = 1;
    for (int i; (i = left.fastest(stride)) >= 0; size *= block.at[i].extent) {
      moves.push({block.at[i].extent, size, std::exchange(left.at[i].*stride, 0)});
      block.at[i].*stride = size;
    }
  }

  void read(Index origin) const {
    for_runs([&](T* dense, Index at, Loop run) { operand.read(dense, operand.data, origin + at, run.a, run.extent); });
  }

  // operand = alpha * copy + beta * operand
  void update(Index origin, T alpha, T beta) const {
    for_runs([&](T* dense, Index at, Loop run) { update_run(operand, origin + at, run.a, dense, run.extent, alpha, beta); });
  }

 private:
  const Operand<T>& operand;
  T* const copy;
  Loops moves;

  template <class Visit>
  void for_runs(Visit visit) const {
    const Loops loops = merged(moves), rest = loops.without(0);
    Cursor at(rest, 0);
    do visit(copy + at.out, at.a, loops[0]);
    while (at.next());
  }
};

template <class T>
struct ConvertingSpace {
  static constexpr Index capacity = (384 << 10) / sizeof(T);
  alignas(line_bytes) Real<T> copies[3][capacity * parts<T>];
};

// Halves loops until each operand's block has at most `capacity` elements. It prefers to halve loops along which no
// operand is dense.
inline Loops fitting_block(Loops block, Index capacity) {
  for (const Stride stride : {&Loop::out, &Loop::a, &Loop::b})
    while (reach(block, stride) > capacity) {
      const auto length = [=](const Loop& x) {
        return x.*stride == 0 || x.extent == 1 ? 0 : x.extent * (x.out == 1 || x.a == 1 || x.b == 1 ? 1 : 2);
      };
      Loop& longest = *std::max_element(block.at, block.at + block.count, [&](auto& x, auto& y) { return length(x) < length(y); });
      longest.extent = longest.extent > 64 ? round_up(longest.extent / 2, 16) : ceil_div(longest.extent, 2);
    }
  return block;
}

template <class T>
class Converting {
 public:
  explicit Converting(const Request<T>& r) : r(r), whole(joined(r.sums, r.loops)), sides(fitting_block(whole, Space::capacity)), block(sides) {}

  void run(Loop origin) { over(whole.count - 1, origin, true, true); }

 private:
  using Space = ConvertingSpace<T>;
  const Request<T>& r;
  const Loops whole, sides;  // The sums are innermost, so a block of c is finished before it is rounded to its type.
  Loops block;

  // Steps through the blocks along the loops from `level` down.
  void over(int level, Loop at, bool starts_sum, bool ends_sum) {
    if (level < 0) return multiply_block(at, starts_sum, ends_sum);
    const Loop loop = whole.at[level];
    const Index side = sides.at[level].extent;
    for (Index start = 0; start < loop.extent; start += side) {
      block.at[level].extent = std::min(side, loop.extent - start);
      const bool is_kept = level >= r.sums.count;
      over(level - 1, {1, at.out + start * loop.out, at.a + start * loop.a, at.b + start * loop.b},
           starts_sum && (is_kept || start == 0), ends_sum && (is_kept || start + side >= loop.extent));
    }
  }

  void multiply_block(Loop at, bool starts_sum, bool ends_sum) const {
    const auto copy = [&](int i) { return reinterpret_cast<T*>(workspace<Space>().copies[i]); };
    Loops dense = block, loops, sums;
    const Staged<T> c(r.c, dense, &Loop::out, copy(0)), a(r.a, dense, &Loop::a, copy(1)), b(r.b, dense, &Loop::b, copy(2));
    a.read(at.a), b.read(at.b);
    for (int i = 0; i < dense.count; ++i) (i < r.sums.count ? sums : loops).push(dense.at[i]);
    multiply(Product<T>(1, starts_sum ? 0 : 1, copy(0), {copy(1), r.a.conjugate}, {copy(2), r.b.conjugate}, loops, sums));
    if (ends_sum) c.update(at.out, r.alpha, r.beta), Finisher{r.finish}(at.out, block);
  }
};

}  // namespace libnodes::native
