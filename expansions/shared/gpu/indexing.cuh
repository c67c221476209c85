// Maps a flat position in a loop nest to the offsets of its operands, on the GPU.
#pragma once

#include <algorithm>
#include <climits>

#include "steps.h"

#include "portability.cuh"

namespace libnodes::cuda {

template <class T>
__host__ __device__ constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

__host__ __device__ constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Returns the least power of two that is not below n, but at most `most`.
constexpr int power_of_two(Index n, int most) {
  int power = 1;
  while (power < n && power < most) power *= 2;
  return power;
}

template <class Int>
struct Divisor {
  Int value;
  Divisor() = default;
  explicit Divisor(Index value) : value(value) {}
  __device__ Int quotient(Int n) const { return n / value; }
};

// Division by multiplying, after Granlund and Montgomery (1994); for dividends below 2^31.
template <>
struct Divisor<int> {
  int value;
  unsigned multiplier, shift;
  Divisor() = default;
  explicit Divisor(Index divisor) : value(divisor), shift(0) {
    while ((Index(1) << shift) < divisor) ++shift;
    multiplier = (((std::uint64_t(1) << shift) - divisor) << 32) / divisor + 1;
  }
  __device__ int quotient(int n) const { return (__umulhi(n, multiplier) + unsigned(n)) >> shift; }
};

template <class Int>
struct Offsets {
  Int out, a, b;
};

// A loop nest as a kernel's parameter.
template <class Int, int most>
struct Nest {
  int count = 0;
  Divisor<Int> extent[most];
  Offsets<Int> stride[most];

  Nest() = default;
  explicit Nest(const Loops& loops) {
    for (int i = 0; i < loops.count; ++i) push(loops.at[i]);
  }

  void push(const Loop& loop) {
    if (count == most) throw std::length_error("a step on the GPU has too many axes that cannot be merged");
    extent[count] = Divisor<Int>(loop.extent);
    stride[count++] = {Int(loop.out), Int(loop.a), Int(loop.b)};
  }

  __device__ Offsets<Int> operator[](Int position) const {
    Offsets<Int> at{0, 0, 0};
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const Int rest = extent[i].quotient(position), index = position - rest * extent[i].value;
      at.out += index * stride[i].out, at.a += index * stride[i].a, at.b += index * stride[i].b;
      position = rest;
    }
    return at;
  }
};

// No GPU holds a tensor with more axes of extent 2 or more.
constexpr int most_axes = 40;

// Whether all positions and offsets fit an int, even if a kernel overshoots the end by the factor `margin`.
inline bool is_narrow(const Loops& loops, const Loops& sums = {}, int margin = 2) {
  Index reach = 0;
  for (const Loops* nest : {&loops, &sums})
    for (int i = 0; i < nest->count; ++i) {
      const Loop& loop = nest->at[i];
      reach += (loop.extent - 1) * std::max({std::abs(loop.out), std::abs(loop.a), std::abs(loop.b)});
    }
  return std::max({reach, loops.volume(), sums.volume()}) < INT_MAX / margin;
}

}  // namespace libnodes::cuda
