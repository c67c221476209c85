// NumPy's add, multiply, maximum and minimum, for numbers and for vectors of them. Bools are bytes that hold 0 or 1.
#pragma once

#include <limits>

#include "../runs.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

struct Sum {
  template <class T>
  static T identity() {
    return T(0);
  }
  template <class T>
  LIBNODES_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Prod {
  template <class T>
  static T identity() {
    return T(1);
  }
  template <class T>
  LIBNODES_INLINE T operator()(T a, T b) const {
    // Without `1u`, short integers would be promoted to int and overflow.
    if constexpr (std::is_integral_v<T>) return T(1u * a * b);
    else return host::times(a, b);
  }
};

template <bool greatest>
struct Extreme {
  template <class T>
  static T identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (is_complex<T>) return {identity<typename T::value_type>(), identity<typename T::value_type>()};
    else if constexpr (Limits::has_infinity) return greatest ? -Limits::infinity() : Limits::infinity();
    else return greatest ? Limits::min() : Limits::max();
  }

  // Whether the earlier value `a` remains the extreme. Ties and a NaN keep it.
  template <class T>
  static LIBNODES_INLINE auto stays(T a, T b) {
    if constexpr (is_complex<T>)
      return a != a || (b == b && (a.real() == b.real() ? stays(a.imag(), b.imag()) : stays(a.real(), b.real())));
    else if constexpr (greatest) return (a >= b) | (a != a);
    else return (a <= b) | (a != a);
  }

  template <class T>
  LIBNODES_INLINE T operator()(T a, T b) const {
#if defined(__AVX__) && !defined(__AVX512F__)  // The instruction keeps `a` if either is NaN.
    if constexpr (std::is_same_v<T, Vector<float>>) return b != b ? b : greatest ? __builtin_ia32_maxps256(b, a) : __builtin_ia32_minps256(b, a);
    if constexpr (std::is_same_v<T, Vector<double>>) return b != b ? b : greatest ? __builtin_ia32_maxpd256(b, a) : __builtin_ia32_minpd256(b, a);
#endif
    return stays(a, b) ? a : b;
  }
};
using Max = Extreme<true>;
using Min = Extreme<false>;

struct Any : Max {};

struct All : Min {
  template <class T>
  static T identity() {
    return T(1);
  }
};

// The operator and the type with which Op is computed for results of type Out. Signed integers are added and multiplied
// as unsigned ones, which wrap around.
template <class Op, class Out>
struct Arithmetic {
  static constexpr bool is_bool = std::is_same_v<Out, bool>;
  static constexpr bool wraps = std::is_integral_v<Out> && !is_bool && (std::is_same_v<Op, Sum> || std::is_same_v<Op, Prod>);
  using Operator = std::conditional_t<!is_bool, Op, std::conditional_t<std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>, Any, All>>;
  using Type = typename std::conditional_t<wraps, std::make_unsigned<Out>, Computed<Out>>::type;
};

// Whether the terms may be combined in any order. A product of floats in another order may overflow where NumPy's does
// not.
template <class Op, class T>
constexpr bool may_reorder = std::is_integral_v<T> || !std::is_same_v<Op, Prod>;

// Folds a run into one vector, lane by lane, with four independent accumulators.
template <class Op, class T, class Term>
LIBNODES_INLINE Vector<T> fold_lanes(const T* x, Index count, Term term) {
  using V = Vector<T>;
  constexpr Index width = lanes<T>;
  const Op op;
  const V none = splat(Op::template identity<T>());
  V parts[4] = {none, none, none, none};
  Index i = 0;
  for (; i + 4 * width <= count; i += 4 * width)
#pragma GCC unroll 4
    for (int r = 0; r < 4; ++r) {
      if (r * vector_bytes % 64 == 0) __builtin_prefetch(x + i + r * width + 2048 / sizeof(T));
      parts[r] = op(parts[r], term(get<V>(x + i + r * width)));
    }
  for (; i + width <= count; i += width) parts[0] = op(parts[0], term(get<V>(x + i)));
  if (i < count) {
    const auto is_new = rising<Flag<T>>() >= splat(Flag<T>(width - (count - i)));
    parts[1] = op(parts[1], is_new ? term(get<V>(x + count - width)) : none);
  }
  return op(op(parts[0], parts[1]), op(parts[2], parts[3]));
}

// The length of a run in which each lane takes 16 terms, as in NumPy's pairwise sums.
template <class T>
constexpr Index fold_length = 16 * 4 * (is_complex<T> ? 1 : lanes<T>);

// Combines a dense run, in any order.
template <class Op, class T>
LIBNODES_INLINE T fold(const T* x, Index count) {
  const Op op;
  if constexpr (!is_complex<T>)
    if (count >= lanes<T>) return collapse<T, lanes<T>>(fold_lanes<Op>(x, count, [](auto v) { return v; }), op);
  const T none = Op::template identity<T>();
  T parts[4] = {none, none, none, none};
  Index i = 0;
  for (; std::is_same_v<Op, Sum> && i + 4 <= count; i += 4)
    for (int r = 0; r < 4; ++r) parts[r] = op(parts[r], x[i + r]);
  for (; i < count; ++i) parts[0] = op(parts[0], x[i]);
  return std::is_same_v<Op, Sum> ? op(op(parts[0], parts[1]), op(parts[2], parts[3])) : parts[0];
}

}  // namespace libnodes::native
#pragma GCC visibility pop
