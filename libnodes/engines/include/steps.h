// The arguments of a plan's steps. Sizes, strides and offsets count elements and have 64 bits.
#pragma once

#include <complex>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <type_traits>

#include "process.h"

#pragma GCC visibility push(hidden)
namespace libnodes {

using Index = std::int64_t;

// One loop, with its strides in the output and in up to two inputs.
struct Loop {
  Index extent = 1, out = 0, a = 0, b = 0;
};

// A step's loops, from the outermost, as an argument. It borrows them from a list in braces or from a plan in memory.
class LoopList {
 public:
  LoopList(std::initializer_list<Loop> loops) : LoopList(loops.begin(), loops.size()) {}
  LoopList(const Loop* first, std::size_t count) : first(first), count(count) {}

  const Loop* begin() const { return first; }
  const Loop* end() const { return first + count; }
  std::size_t size() const { return count; }

 private:
  const Loop* first;
  std::size_t count;
};

// A loop nest. It is constructed from the outermost loop first, but stores the innermost first, and drops loops of extent 1.
struct Loops {
  static constexpr int most = 64;
  int count = 0;
  union {
    Loop at[most];  // In a union, so that only the loops in use are written.
  };

  Loops() {}
  Loops(std::initializer_list<Loop> loops) : Loops(LoopList(loops)) {}
  Loops(LoopList loops) {
    for (auto loop = loops.end(); loop != loops.begin();) push(*--loop);
  }
  Loops(const Loops& other) : count(other.count) {
    for (int i = 0; i < count; ++i) at[i] = other.at[i];
  }
  Loops& operator=(const Loops&) = delete;

  void push(Loop loop) {
    if (loop.extent == 1) return;
    if (count == most) throw std::length_error("a step has more than 64 axes");
    at[count++] = loop;
  }

  // Returns a loop of extent 1 for an index past the last loop.
  Loop operator[](int i) const { return i < count ? at[i] : Loop{}; }

  Index volume() const {
    Index product = 1;
    for (int i = 0; i < count; ++i) product *= at[i].extent > 0 ? at[i].extent : 0;
    return product;
  }

  Loops without(int dropped) const {
    Loops rest;
    for (int i = 0; i < count; ++i)
      if (i != dropped) rest.push(at[i]);
    return rest;
  }

  // The loop with the smallest nonzero stride in one operand, or -1 if all its strides are zero.
  int fastest(Index Loop::*stride) const {
    int best = -1;
    for (int i = 0; i < count; ++i)
      if (at[i].*stride && (best < 0 || std::abs(at[i].*stride) < std::abs(at[best].*stride))) best = i;
    return best;
  }
};

// Merges neighbouring loops that are contiguous in all operands. With symbolic sizes the planner could not tell.
inline Loops merged(const Loops& loops) {
  Loops result;
  for (int i = 0; i < loops.count; ++i) {
    const Loop& outer = loops.at[i];
    Loop* inner = result.count ? &result.at[result.count - 1] : nullptr;
    const Index n = inner ? inner->extent : 0;
    if (inner && outer.out == inner->out * n && outer.a == inner->a * n && outer.b == inner->b * n)
      inner->extent *= outer.extent;
    else
      result.push(outer);
  }
  return result;
}

// Walks a loop nest, keeping the offset into each operand.
struct Cursor {
  const Loops& loops;
  Index out = 0, a = 0, b = 0;
  Index index[Loops::most];

  Cursor(const Loops& loops, Index position) : loops(loops) {
    for (int i = 0; i < loops.count; ++i) {
      index[i] = position ? position % loops.at[i].extent : 0;
      position = position ? position / loops.at[i].extent : 0;
      move(loops.at[i], index[i]);
    }
  }

  // Moves to the next point. Returns false after the last one.
  bool next() {
    for (int i = 0; i < loops.count; ++i) {
      move(loops.at[i], 1);
      if (++index[i] < loops.at[i].extent) return true;
      move(loops.at[i], -index[i]);
      index[i] = 0;
    }
    return false;
  }

  void move(const Loop& loop, Index steps) { out += steps * loop.out, a += steps * loop.a, b += steps * loop.b; }
};

template <class T>
struct Input {
  const T* data;
  bool conjugate;
};

template <class T>
Input<T> input(const T* data, bool conjugate) {
  return {data, conjugate};
}

template <class T>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<std::complex<T>> = true;

// float16 and bfloat16, which convert only to and from float.
template <class T>
constexpr bool is_half = std::is_class_v<T> && sizeof(T) == 2;

enum class Op { N, T, C };  // As stored, transposed, conjugated and transposed.

// c = alpha * op_a(a) * op_b(b) + beta * c, column-major. No extent is zero, and the leading dimensions are valid.
template <class T>
struct Gemm {
  using Scalar = std::conditional_t<is_half<T>, float, T>;
  Op op_a, op_b;
  Index m, n, k;
  Scalar alpha;
  const T* a;
  Index lda;
  const T* b;
  Index ldb;
  Scalar beta;
  T* c;
  Index ldc;

  Gemm at(const Cursor& cursor) const {
    Gemm moved = *this;
    moved.c += cursor.out, moved.a += cursor.a, moved.b += cursor.b;
    return moved;
  }

  // Calls `run` for each point of `sums`, so that the results add up in c.
  template <class Run>
  void accumulate(const Loops& sums, Run&& run) const {
    run(*this);
    if (sums.count == 0) return;
    Gemm adding = *this;
    adding.beta = 1;
    for (Cursor cursor(sums, 0); cursor.next();) run(adding.at(cursor));
  }
};

enum class Activation { none, relu, gelu };
constexpr double gelu_scale = 0.7978845608028654, gelu_cubic = 0.044715;

// out[i] = activation(out[i] + bias[i / run % length * stride]) for a dense result. The bias may be null.
template <class T>
struct Epilogue {
  Activation activation;
  T* out;
  const T* bias;
  Index size, run, length, stride;
};

struct OutOfMemory : std::bad_alloc {
  const char* text;
  explicit OutOfMemory(const char* text) : text(text) {}
  const char* what() const noexcept override { return text; }
};

}  // namespace libnodes
#pragma GCC visibility pop
