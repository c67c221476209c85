// Reductions and scans for generated kernels, within one thread and across the threads that share a dimension. The
// order of operations is fixed, so results are reproducible.
#pragma once

#include "tiles.cuh"

namespace libnodes::generated {

namespace scalar = libnodes_scalar;

template <class T>
struct Sum {
  using Value = T;
  static LIBNODES_DEVICE T identity() { return T(0); }
  static LIBNODES_DEVICE T combine(T a, T b) { return scalar::add(a, b); }
};

template <class T>
struct Prod {
  using Value = T;
  static LIBNODES_DEVICE T identity() { return T(1); }
  static LIBNODES_DEVICE T combine(T a, T b) { return scalar::multiply(a, b); }
};

template <class T, bool is_greatest>
struct Extreme {
  using Value = T;

  static LIBNODES_DEVICE T identity() {
    if constexpr (scalar::Complex<T>) {
      const auto far = Extreme<typename T::value_type, is_greatest>::identity();
      return {far, far};
    } else if constexpr (scalar::Real<T>) {
      return is_greatest ? -scalar::infinity<T>() : scalar::infinity<T>();
    } else if constexpr (scalar::Bool<T>) {
      return !is_greatest;
    } else {
      const T least = std::is_signed_v<T> ? T(1ull << (8 * sizeof(T) - 1)) : T(0);
      return is_greatest ? least : T(~least);
    }
  }

  // A NaN beats every number, and nothing beats it.
  static LIBNODES_DEVICE bool beats(T a, T b) {
    return !scalar::isnan(b) & !(is_greatest ? scalar::less_equal(a, b) : scalar::less_equal(b, a));
  }

  static LIBNODES_DEVICE T combine(T a, T b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, float>) {
      if constexpr (is_greatest) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
      return a;
    }
#endif
    return beats(b, a) ? b : a;
  }
};

template <class T> using Max = Extreme<T, true>;
template <class T> using Min = Extreme<T, false>;

template <class T, class Position>
struct Best {
  T value;
  Position position;
};

template <class T, class Position>
LIBNODES_DEVICE Best<T, int64_t> widened(Best<T, Position> x) {
  return {x.value, x.position};
}

// argmax and argmin. Ties go to the first position. If no term beats the identity, all equal it, and position 0 is
// correct.
template <class Order_, class Position>
struct ArgExtreme {
  using Order = Order_;
  using Value = Best<typename Order::Value, Position>;

  static LIBNODES_DEVICE Value identity() { return {Order::identity(), 0}; }
  static LIBNODES_DEVICE Value combine(Value a, Value b) {
    return (b.position < a.position ? !Order::beats(a.value, b.value) : Order::beats(b.value, a.value)) ? b : a;
  }
};

// How one thread adds its terms. A long sum is added in short blocks, and a very long sum also compensates for the
// rounding errors of adding the blocks.
enum class Summation { plain, blocks, compensated };

// One thread's running reduction. For a sum in blocks, `flush` ends the current block.
template <class Operator, Summation summation>
struct Fold {
  using T = typename Operator::Value;
  T partial = Operator::identity(), total = Operator::identity(), error = Operator::identity();

  LIBNODES_DEVICE void take(T term) { partial = Operator::combine(partial, term); }

  // Positions must arrive in rising order.
  template <class Term, class Position>
  LIBNODES_DEVICE void take(Term term, Position position) {
    if (Operator::Order::beats(term, partial.value)) partial = {term, position};
  }

  LIBNODES_DEVICE void flush() {
    using scalar::add, scalar::subtract;
    const T sum = add(total, partial);
    if constexpr (summation == Summation::compensated) {
      const T taken = subtract(sum, total);
      error = add(error, add(subtract(total, subtract(sum, taken)), subtract(partial, taken)));
    }
    total = sum, partial = Operator::identity();
  }

  LIBNODES_DEVICE T result() const {
    if constexpr (summation == Summation::plain) return partial;
    else if constexpr (summation == Summation::blocks) return scalar::add(total, partial);
    else return scalar::add(total, scalar::isfinite(error) ? scalar::add(partial, error) : partial);
  }
};

constexpr unsigned lane_bits = 31;  // A wavefront of 64 is treated as two warps.

// Returns the value of the thread whose index differs in `bit`. The whole warp must call it.
template <class T>
LIBNODES_DEVICE T from_partner(T value, unsigned bit) {
  constexpr int count = (sizeof(T) + 3) / 4;
  unsigned words[count] = {};
  __builtin_memcpy(words, &value, sizeof value);
#ifdef __HIPCC__
  LIBNODES_UNROLLED for (unsigned& word : words) word = __shfl_xor(word, bit);
#else
  LIBNODES_UNROLLED for (unsigned& word : words) word = __shfl_xor_sync(~0u, word, bit);
#endif
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

template <class Operator, unsigned bits, class T>
LIBNODES_DEVICE T across_lanes(T value) {
  LIBNODES_UNROLLED for (unsigned bit = 1; bit <= lane_bits; bit *= 2)
    if (bits & bit) value = Operator::combine(value, from_partner(value, bit));
  return value;
}

// `gathered` packs the `bits` of a number together, like the instruction pext; `scattered` is its inverse.
template <unsigned bits>
LIBNODES_DEVICE constexpr unsigned gathered(unsigned number) {
  constexpr unsigned lowest = bits & -bits, run = bits & ~(bits + lowest);
  if constexpr (bits == 0) return 0;
  else return (number & run) / lowest + gathered<bits & ~run>(number) * (run / lowest + 1);
}

template <unsigned bits>
LIBNODES_DEVICE constexpr unsigned scattered(unsigned number) {
  constexpr unsigned lowest = bits & -bits, run = bits & ~(bits + lowest);
  if constexpr (bits == 0) return 0;
  else return (number * lowest & run) + scattered<bits & ~run>(number / (run / lowest + 1));
}

// Combines the values of the threads whose numbers differ only in `bits`, and gives the result to all of them.
template <class Operator, unsigned bits, unsigned threads, class T>
LIBNODES_DEVICE T across(T value, [[maybe_unused]] void* shared) {
  constexpr unsigned lanes = bits & lane_bits, warps = bits & ~lane_bits, places = (threads - 1) & ~lanes;
  value = across_lanes<Operator, lanes>(value);
  if constexpr (warps != 0) {
    constexpr unsigned count = gathered<warps>(warps) + 1, readers = gathered<lanes>(lanes) + 1;
    T* const values = static_cast<T*>(shared);
    const auto of_warp = [&](unsigned warp) { return values[gathered<places>((threadIdx.x & ~warps) | scattered<warps>(warp))]; };
    __syncthreads();  // Other threads may still be reading the previous reduction.
    if ((threadIdx.x & lanes) == 0) values[gathered<places>(threadIdx.x)] = value;
    __syncthreads();
    // The lanes share the reading of the warps' results, unless there are only a few.
    constexpr unsigned sharing = count <= 4 ? 1 : readers < count ? readers : count;
    const unsigned first = gathered<lanes>(threadIdx.x) % sharing;
    value = of_warp(first);
    LIBNODES_UNROLLED for (unsigned warp = sharing; warp < count; warp += sharing) value = Operator::combine(value, of_warp(first + warp));
    value = across_lanes<Operator, scattered<lanes>(sharing - 1)>(value);
  }
  return value;
}

// The running total that a scan carries from one tile of a line to the next.
template <class Operator>
struct Carry {
  using T = typename Operator::Value;
  T before = {};
  bool has_begun = false;  // Combining with the identity could turn -0 into 0, or a complex infinity into NaN.

  // Scans a thread's part of a tile in place. The threads that share the line must be in one warp.
  template <class Tile>
  LIBNODES_DEVICE void scan(T (&line)[Tile::width * Tile::steps], const Tile&) {
    LIBNODES_UNROLLED for (int first = 0; first < Tile::width * Tile::steps; first += Tile::width) {
      T* const run = line + first;
      if constexpr (Tile::threads == 1) {
        LIBNODES_UNROLLED for (int v = 0; v < Tile::width; ++v) take(run[v]), run[v] = before;
      } else {
        LIBNODES_UNROLLED for (int v = 1; v < Tile::width; ++v) run[v] = Operator::combine(run[v - 1], run[v]);
        Carry own = *this;
        T total = run[Tile::width - 1];
        Carry earlier;
        LIBNODES_UNROLLED for (unsigned bit = Tile::stride; bit < Tile::stride * Tile::threads; bit *= 2) {
          const T other = from_partner(total, bit);
          if (threadIdx.x & bit) earlier.before = earlier.has_begun ? Operator::combine(other, earlier.before) : other, earlier.has_begun = true;
          total = threadIdx.x & bit ? Operator::combine(other, total) : Operator::combine(total, other);
        }
        if (earlier.has_begun) own.take(earlier.before);
        if (own.has_begun) {
          LIBNODES_UNROLLED for (int v = 0; v < Tile::width; ++v) run[v] = Operator::combine(own.before, run[v]);
        }
        take(total);
      }
    }
  }

 private:
  LIBNODES_DEVICE void take(T term) { before = has_begun ? Operator::combine(before, term) : term, has_begun = true; }
};

}  // namespace libnodes::generated
