// Maps positions to an operand's addresses, with vector accesses where possible. A "line" is a point of the outer
// loops, and a "step" is a point of the inner loops.
#pragma once

#include "platform.cuh"

namespace libnodes::cuda {

// Division by multiplying, after Granlund and Montgomery (1994); for dividends below 2^63.
struct WideDivisor {
  std::uint64_t multiplier = 1;
  int shift = 0;

  WideDivisor() = default;
  explicit WideDivisor(Index divisor) {
    while ((Index(1) << shift) < divisor) ++shift;
    multiplier = (__uint128_t((Index(1) << shift) - divisor) << 64) / divisor + 1;
  }
  __device__ Index quotient(Index n) const { return (__umul64hi(n, multiplier) + n) >> shift; }
};

// A loop nest with one operand's strides, merged as far as they allow. It maps a flat position to an offset.
struct Axes {
  static constexpr int most = 24;  // Four of these must fit in a kernel's parameters.
  struct Axis {
    Index extent = 1, stride = 0;
    WideDivisor divisor;
  };

  int slowest = 0;
  Index size, slowest_stride;
  Axis at[most];  // The fastest axis comes first.

  Axes(const Loops& loops, Index Loop::*stride) : size(loops.volume()) {
    for (int i = 0; size > 0 && i < loops.count; ++i) push(loops.at[i].extent, loops.at[i].*stride);
    slowest_stride = at[slowest].stride;
  }
  Axes(Index extent, Index stride) : Axes({{extent, stride}}, &Loop::out) {}

  __device__ Index operator[](Index position) const { return offset(position, 0); }

  // Gives `body` a function that yields the addresses of `first`, `first + stride` and so on. It divides only on
  // leaving the fastest axis, since a kernel that moves single elements would otherwise be bound by instructions, not
  // bandwidth.
  template <class T, class Body>
  __device__ void walk(T* data, Index first, int stride, Body body) const {
    const Index hop = stride * at[0].stride;
    T* address = data + (first - stride) * at[0].stride;
    if (slowest == 0) return body([&] { return address += hop; });
    Index end = first;  // The end of the current run along the fastest axis.
    body([&] {
      address += hop;
      if (first >= end) {
        const Index run = at[0].divisor.quotient(first), start = run * at[0].extent;
        address = data + ((first - start) * at[0].stride + offset(run, 1));
        end = start + at[0].extent;
      }
      first += stride;
      return address;
    });
  }

  // Whether the strides of the axes from `first` on are multiples of n.
  bool strides_divide_by(int n, int first) const {
    return std::all_of(at + first, at + slowest + 1, [n](const Axis& axis) { return axis.stride % n == 0; });
  }

 private:
  __device__ Index offset(Index position, int fastest) const {
    Index total = 0;
#pragma unroll 1
    for (int i = fastest; i < slowest; ++i) {
      const Index rest = at[i].divisor.quotient(position);
      total += (position - rest * at[i].extent) * at[i].stride;
      position = rest;
    }
    return total + position * slowest_stride;
  }

  void push(Index extent, Index stride) {
    Axis& last = at[slowest];
    if (last.extent == 1) {
      last = {extent, stride, {}};
    } else if (stride == last.extent * last.stride) {
      last.extent *= extent;
    } else {
      if (slowest + 1 == most) throw std::length_error("an array on the GPU has too many axes that cannot be merged");
      last.divisor = WideDivisor(last.extent);
      at[++slowest] = {extent, stride, {}};
    }
  }
};

// Whether adjacent elements in memory belong to different lines, as in a sum down the columns of a row-major matrix.
inline bool lies_across(const Axes& lines, const Axes& steps) {
  return steps.size <= 1 || (lines.size > 1 && std::abs(lines.at[0].stride) < std::abs(steps.at[0].stride));
}

// Rounds a block's number of lines down to whole runs of adjacent lines, so that blocks do not share cache lines.
inline int whole_runs(int room, Index run) { return run < room ? room / run * run : room; }

template <int bytes>
struct alignas(bytes) Words {
  static_assert(bytes % sizeof(unsigned) == 0);
  unsigned at[bytes / sizeof(unsigned)];
};

// Sets the top bit of each nonzero byte, and clears all other bits.
__device__ inline unsigned nonzero_bytes(unsigned word) { return (((word & 0x7f7f7f7fu) + 0x7f7f7f7fu) | word) & 0x80808080u; }

// `n` adjacent elements that move in one aligned access. With n = 0 it is one element with its natural alignment.
template <class T, int n>
struct Pack {
  static constexpr int size = n ? n : 1;
  using Bits = std::conditional_t<n == 0, T, Words<size * sizeof(T)>>;
  Bits bits;  // Small elements stay packed in registers until they are used.

  __device__ void load(const T* from, bool streams = false) { bits = cuda::load(reinterpret_cast<const Bits*>(from), streams); }
  __device__ void store(T* to) const { *reinterpret_cast<Bits*>(to) = bits; }

  __device__ T get(int i) const {
    T x;
    memcpy(static_cast<void*>(&x), reinterpret_cast<const char*>(&bits) + i * sizeof(T), sizeof(T));
    return x;
  }
  __device__ void set(int i, T x) { memcpy(reinterpret_cast<char*>(&bits) + i * sizeof(T), &x, sizeof(T)); }
};

template <class T>
constexpr int widest = widest_access / sizeof(T);

// Whether every n positions of `fast` form an aligned pack. A single axis may have a remainder at its end.
template <class T>
bool holds_packs(const T* data, const Axes& fast, const Axes& slow, int n) {
  return reinterpret_cast<std::uintptr_t>(data) % (n * sizeof(T)) == 0 && fast.at[0].stride == 1 &&
         (fast.slowest == 0 || fast.at[0].extent % n == 0) && fast.strides_divide_by(n, 1) && slow.strides_divide_by(n, 0);
}

}  // namespace libnodes::cuda
