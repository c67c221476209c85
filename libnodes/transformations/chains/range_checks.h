// Checks one element of a stage of a reordered product, and recomputes it if it overflowed or underflowed.
//
// An element that its type cannot hold is stored as NaN, and its value goes into a spill array. The NaN spreads to just
// those elements of the next stage that depend on it, which are then recomputed too. So no flag is needed, and the host
// never waits for a GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define LIBNODES_RANGE_FUNCTION __host__ __device__ inline
#else
#define LIBNODES_RANGE_FUNCTION inline
#endif

namespace libnodes::range_checks {

// The number (real + i imaginary) * 2**exponent. A spill array holds one for each element.
struct Wide {
  double real, imaginary, exponent;
};

LIBNODES_RANGE_FUNCTION bool is_nan(const Wide& x) { return x.real != x.real || x.imaginary != x.imaginary; }
LIBNODES_RANGE_FUNCTION bool is_zero(const Wide& x) { return x.real == 0 && x.imaginary == 0; }
LIBNODES_RANGE_FUNCTION bool is_finite(const Wide& x) { return x.real - x.real == 0 && x.imaginary - x.imaginary == 0; }
LIBNODES_RANGE_FUNCTION double size(const Wide& x) {
  return ::fabs(x.real) > ::fabs(x.imaginary) ? ::fabs(x.real) : ::fabs(x.imaginary);
}

LIBNODES_RANGE_FUNCTION Wide with_exponent(const Wide& x, double exponent) {
  const int shift = int(x.exponent - exponent);
  return {::ldexp(x.real, shift), ::ldexp(x.imaginary, shift), exponent};
}

LIBNODES_RANGE_FUNCTION Wide normalised(const Wide& x) {
  int shift = 0;
  if (is_finite(x)) ::frexp(size(x), &shift);
  return with_exponent(x, x.exponent + shift);
}

// Real factors are multiplied separately, since infinity times an imaginary zero would give NaN.
LIBNODES_RANGE_FUNCTION Wide times(const Wide& first, const Wide& second) {
  const Wide a = normalised(first), b = normalised(second);
  if (a.imaginary == 0 && b.imaginary == 0) return {a.real * b.real, 0, a.exponent + b.exponent};
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real,
          a.exponent + b.exponent};
}

LIBNODES_RANGE_FUNCTION Wide plus(const Wide& first, const Wide& second) {
  if (is_zero(first)) return second;
  const double exponent = first.exponent > second.exponent ? first.exponent : second.exponent;
  const Wide a = with_exponent(first, exponent), b = with_exponent(second, exponent);
  return {a.real + b.real, a.imaginary + b.imaginary, exponent};
}

// An element of one or two real parts. The host's and the GPU's complex types both have this layout.
template <class Real, int Parts>
struct Element {
  static constexpr double least = std::numeric_limits<Real>::min();

  LIBNODES_RANGE_FUNCTION static Wide load(const void* base, std::int64_t at = 0) {
    const Real* parts = static_cast<const Real*>(base) + at * Parts;
    return {parts[0], Parts == 2 ? parts[Parts - 1] : 0, 0};
  }

  LIBNODES_RANGE_FUNCTION static void store(void* to, const Wide& value) {
    const Wide plain = with_exponent(value, 0);
    static_cast<Real*>(to)[Parts - 1] = Real(plain.imaginary);
    static_cast<Real*>(to)[0] = Real(plain.real);
  }

  // Whether a value is finite and normal. Zero does not count, since it may be an underflow.
  LIBNODES_RANGE_FUNCTION static bool is_ordinary(const Wide& x) { return is_finite(x) && size(x) >= least; }
};

// The elements of a factor that one sum runs over. Only an intermediate has a spill array.
template <class Type, int Rank>
struct Factor {
  const void* values;
  const double* spill;
  bool is_conjugated;
  std::int64_t offset, strides[Rank];

  LIBNODES_RANGE_FUNCTION Wide at(const std::int64_t (&index)[Rank]) const {
    std::int64_t address = offset;
    for (int axis = 0; axis < Rank; ++axis) address += index[axis] * strides[axis];
    const Wide x = Type::load(values, address);
    if (spill && is_nan(x)) return {spill[3 * address], spill[3 * address + 1], spill[3 * address + 2]};
    return {x.real, is_conjugated ? -x.imaginary : x.imaginary, 0};
  }
};

LIBNODES_RANGE_FUNCTION Wide term(const Wide& a) { return normalised(a); }
LIBNODES_RANGE_FUNCTION Wide term(const Wide& a, const Wide& b) {
  return (is_zero(a) && is_finite(b)) || (is_zero(b) && is_finite(a)) ? Wide{0, 0, 0} : times(a, b);
}

template <int Rank, class... Factors>
LIBNODES_RANGE_FUNCTION Wide sum(const std::int64_t (&extents)[Rank], const Factors&... factors) {
  Wide total{0, 0, 0};
  for (int axis = 0; axis < Rank; ++axis)
    if (extents[axis] <= 0) return total;
  std::int64_t index[Rank] = {};
  for (int axis = 0; axis >= 0 && !is_nan(total);) {
    const Wide next = term(factors.at(index)...);
    if (!is_zero(next)) total = plus(total, next);
    for (axis = Rank - 1; axis >= 0 && ++index[axis] == extents[axis]; --axis) index[axis] = 0;
  }
  return total;
}

// Checks the element `found` of an intermediate, and replaces it through `to` if it is out of range.
template <class Type, int Rank, class... Factors>
LIBNODES_RANGE_FUNCTION void keep(const void* found, void* to, double* spill, const std::int64_t (&extents)[Rank],
                           const Factors&... factors) {
  if (Type::is_ordinary(Type::load(found))) return;
  const Wide exact = sum(extents, factors...);
  Type::store(to, exact);
  if (is_zero(exact) || Type::is_ordinary(Type::load(to))) return;
  spill[0] = exact.real, spill[1] = exact.imaginary, spill[2] = exact.exponent;
  Type::store(to, {NAN, 0, 0});
}

// Checks an element of the result, and scales it. An underflow matters only if alpha would scale it back into range.
template <class Type, class T, int Rank, class... Factors>
LIBNODES_RANGE_FUNCTION void finish(const T* found, T* to, const T alpha, const std::int64_t (&extents)[Rank],
                             const Factors&... factors) {
  const Wide value = Type::load(found), scale = Type::load(&alpha);
  if (Type::is_ordinary(value) || (is_finite(value) && size(scale) <= 1))
    *to = alpha * *found;
  else
    Type::store(to, times(scale, sum(extents, factors...)));
}

}  // namespace libnodes::range_checks

#undef LIBNODES_RANGE_FUNCTION
