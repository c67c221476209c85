// The state of each kind of reduction, and how it accumulates terms. reduce.h walks the memory.
//
// `along` accumulates one run of terms into one total. `across` accumulates `count` rows, the r-th from row(r), into
// one total for each column. `position` is the index of the first term or row, rows are `step` positions apart, and
// `ahead` is the prefetch distance in elements. `take` is like `along`, for a run that has already been folded into a
// vector.
#pragma once

#include "operators.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

constexpr Index most_rows = 16;
template <class T>
constexpr Index most_columns = 4096 / sizeof(T);

// A sum of doubles together with its rounding error (Knuth's two-sum).
template <class T>
struct Compensated {
  T high, low;

  Compensated(T x = T(0)) : high(x), low(0) {}

  LIBNODES_INLINE Compensated operator+(Compensated x) const {
    Compensated sum(high + x.high);
    const T taken = sum.high - high;
    sum.low = (low + x.low) + ((high - (sum.high - taken)) + (x.high - taken));
    return sum;
  }

  T value() const {
    if constexpr (is_complex<T>) return {finite(high.real(), low.real()), finite(high.imag(), low.imag())};
    else return finite(high, low);
  }

 private:
  static double finite(double high, double low) { return low == low ? high + low : high; }
};

template <class T>
T value_of(T total) {
  return total;
}
template <class T>
T value_of(Compensated<T> total) {
  return total.value();
}

// The type in which partial sums can be added without losing the accuracy of pairwise summation.
template <class T>
using Exact = std::conditional_t<
    std::is_integral_v<T>, T,
    std::conditional_t<std::is_same_v<T, float>, double,
                       std::conditional_t<std::is_same_v<T, std::complex<float>>, std::complex<double>, Compensated<T>>>>;

// into[j] = combine(into[j], read), where read(row) gives row[j]. It uses explicit vectors, since compilers do not
// vectorise a maximum.
template <class T, class Combine>
LIBNODES_INLINE void update_columns(T* __restrict into, Index width, Combine combine, Index ahead = 0) {
  Index j = 0;
  if constexpr (!is_complex<T>)
    for (; j + lanes<T> <= width; j += lanes<T>)
      put(into + j, combine(get<Vector<T>>(into + j), [=](const T* row) {
        return __builtin_prefetch(row + j + ahead), get<Vector<T>>(row + j);
      }));
  for (; j < width; ++j) into[j] = combine(into[j], [=](const T* row) { return row[j]; });
}

// Combines rows column by column, four at a time.
template <class Op, class T, class Row, class Term>
LIBNODES_INLINE void fold_rows(T* __restrict part, Row row, Index count, Index width, Index ahead, Term term) {
  const Op op;
  Buffer<T, most_columns<T>> buffer[4];
  std::fill_n(part, width, Op::template identity<T>());
  Index r = 0;
  for (; r + 4 <= count; r += 4) {
    const T *a = row(buffer[0].at, r), *b = row(buffer[1].at, r + 1), *c = row(buffer[2].at, r + 2), *d = row(buffer[3].at, r + 3);
    update_columns(part, width, [&](auto held, auto read) {
      return op(held, op(op(term(read(a)), term(read(b))), op(term(read(c)), term(read(d)))));
    }, ahead);
  }
  for (; r < count; ++r) {
    const T* a = row(buffer[0].at, r);
    update_columns(part, width, [&](auto held, auto read) { return op(held, term(read(a))); });
  }
}

template <class Op, class T>
struct Folding {
  using Operator = Op;
  using Term = T;
  using Total = std::conditional_t<std::is_same_v<Op, Sum>, Exact<T>, T>;
  static constexpr bool is_ordered = !may_reorder<Op, T>, has_positions = false;
  static constexpr bool may_stop_early = std::is_same_v<Op, Any> || std::is_same_v<Op, All>;

  static Total start() { return Total(Op::template identity<T>()); }
  static Total merge(Total a, Total b) { return Op()(a, b); }

  static LIBNODES_INLINE auto term(auto x) { return x; }
  static LIBNODES_INLINE void take(Total& total, auto combined, const T*, Index, Index) {
    total = merge(total, Total(collapse<T, lanes<T>>(combined, Op())));
  }

  static LIBNODES_INLINE void along(Total& total, const T* x, Index count, Index) {
    if constexpr (is_ordered)
      for (Index i = 0; i < count; ++i) total = merge(total, x[i]);
    else
      total = merge(total, Total(fold<Op>(x, count)));
  }

  template <class Row>
  static void across(Total* __restrict totals, Row row, Index count, Index width, Index, Index, Index ahead) {
    Buffer<T, most_columns<T>> part;
    if constexpr (!is_ordered) fold_rows<Op>(part.at, row, count, width, ahead, [](auto x) { return x; });
    for (Index r = 0; r < (is_ordered ? count : 1); ++r) {
      const T* x = is_ordered ? row(part.at, r) : part.at;
      if constexpr (std::is_same_v<Total, T> && !is_ordered) update_columns(totals, width, [=](auto held, auto read) { return Op()(held, read(x)); });
      else for (Index j = 0; j < width; ++j) totals[j] = merge(totals[j], Total(x[j]));
    }
  }
};

// count_nonzero. Partial counts are bytes, which cannot overflow within a run or a group of rows.
struct Counting {
  using Operator = Sum;
  using Term = std::uint8_t;
  using Total = Index;
  static constexpr bool is_ordered = false, has_positions = false, may_stop_early = false;

  static Total start() { return 0; }
  static Total merge(Total a, Total b) { return a + b; }

  static LIBNODES_INLINE auto term(auto x) -> decltype(x) { return x > 1 ? 1 : x; }
  static LIBNODES_INLINE void take(Total& total, Vector<Term> combined, const Term*, Index, Index) {
    const auto pairs = Vector<std::uint16_t>(combined);
    total += collapse<std::uint16_t, lanes<std::uint16_t>>((pairs & 255) + (pairs >> 8), Sum());
  }

  static LIBNODES_INLINE void along(Total& total, const Term* x, Index count, Index) {
    if (count >= lanes<Term>) return take(total, fold_lanes<Sum>(x, count, [](auto v) { return term(v); }), x, count, 0);
    for (Index i = 0; i < count; ++i) total += x[i] != 0;
  }

  template <class Row>
  static void across(Total* __restrict totals, Row row, Index count, Index width, Index, Index, Index ahead) {
    Buffer<Term, most_columns<Term>> part;
    fold_rows<Sum>(part.at, row, count, width, ahead, [](auto x) { return term(x); });
    for (Index j = 0; j < width; ++j) totals[j] += part.at[j];
  }
};

template <class T>
struct Found {
  T value;
  Index position;
};

template <class T>
Index value_of(Found<T> found) {
  return found.position;
}

// argmax and argmin.
template <class Op, class T>
struct Finding {
  using Operator = Op;
  using Term = T;
  using Total = Found<T>;
  static constexpr bool is_ordered = false, has_positions = true, may_stop_early = false;

  static Total start() { return {Op::template identity<T>(), 0}; }
  static Total merge(Total a, Total b) {
    if (b.position < a.position) std::swap(a, b);
    return Op::stays(a.value, b.value) ? a : b;
  }

  static LIBNODES_INLINE auto term(auto x) { return x; }
  static LIBNODES_INLINE void take(Total& total, auto combined, const T* x, Index count, Index position) {
    search(total, collapse<T, lanes<T>>(combined, Op()), x, count, position);
  }
  static LIBNODES_INLINE void along(Total& total, const T* x, Index count, Index position) {
    search(total, fold<Op>(x, count), x, count, position);
  }

  // Updates the total if a run's extreme `best` beats it. Few runs hold a new extreme, and only those are searched for
  // its position.
  static LIBNODES_INLINE void search(Total& total, T best, const T* x, Index count, Index position) {
    if (Op::stays(total.value, best)) return;
    using Place = std::conditional_t<sizeof(T) <= 2, std::int16_t, Flag<T>>;
    Place first = count;
    for (Place i = 0; i < Place(count); ++i) first = std::min<Place>(first, (x[i] == best) | (x[i] != x[i]) ? i : Place(count));
    total = {best, position + first};
  }

  template <class Row>
  static void across(Total* __restrict totals, Row row, Index count, Index width, Index position, Index step, Index) {
    Buffer<T, most_columns<T>> buffer, best;
    Buffer<Flag<T>, most_columns<T>> place;
    std::fill_n(best.at, width, start().value);
    std::fill_n(place.at, width, 0);
    for (Index r = 0; r < count; ++r) {
      const T* x = row(buffer.at, r);
      for (Index j = 0; j < width; ++j) {
        const T held = best.at[j], next = x[j];
        const Flag<T> held_place = place.at[j];
        const bool stays = Op::stays(held, next);
        best.at[j] = stays ? held : next, place.at[j] = stays ? held_place : Flag<T>(r);
      }
    }
    for (Index j = 0; j < width; ++j) {
      const Total held = totals[j];
      const bool stays = Op::stays(held.value, best.at[j]);
      totals[j] = {stays ? held.value : best.at[j], stays ? held.position : position + place.at[j] * step};
    }
  }
};

}  // namespace libnodes::native
#pragma GCC visibility pop
