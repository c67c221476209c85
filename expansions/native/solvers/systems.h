// Copies batches of square matrices between memory of any type and stride and the solvers' dense columns.
#pragma once

#include <algorithm>
#include <atomic>

#include "../../shared/dense/numbers.h"
#include "../vectors.h"

#pragma GCC visibility push(hidden)
namespace libnodes::native {

// The same element of `width` matrices. As in NumPy, the arithmetic has double precision.
template <bool complex, int width>
struct Element {
  using Real = std::conditional_t<width == 1, double, Vector<double, width>>;
  using type = std::conditional_t<complex, dense::Complex<Real>, Real>;
};

template <class T>
struct Matrices {
  T* data;
  Index row, column;  // The strides.
};

// Visits the elements in tiles, since one side of a copy is usually transposed.
template <class Body>
LIBNODES_INLINE void for_elements(Index rows, Index columns, Body body) {
  constexpr Index tile = 32;
  for (Index first = 0; first < rows; first += tile)
    for (Index j = 0, last = std::min(rows, first + tile); j < columns; ++j)
      for (Index i = first; i < last; ++i) body(i, j);
}

template <bool complex, int width, class T>
__attribute__((noinline)) void pack(double* __restrict to, Matrices<const T> from, const Index* __restrict offsets,
                                    Index rows, Index columns) {
  for_elements(rows, columns, [&](Index i, Index j) {
    double* element = to + (i + j * rows) * (1 + complex) * width;
    for (int lane = 0; lane < width; ++lane) {
      const auto x = host::convert<std::complex<double>>(from.data[offsets[lane] + i * from.row + j * from.column]);
      element[lane] = x.real();
      if constexpr (complex) element[width + lane] = x.imag();
    }
  });
}

template <bool complex, int width, class T>
__attribute__((noinline)) void unpack(Matrices<T> to, const Index* __restrict offsets, const double* __restrict from,
                                      Index rows, Index columns) {
  for_elements(rows, columns, [&](Index i, Index j) {
    const double* element = from + (i + j * rows) * (1 + complex) * width;
    for (int lane = 0; lane < width; ++lane) {
      const std::complex<double> x(element[lane], complex ? element[width + lane] : 0);
      to.data[offsets[lane] + i * to.row + j * to.column] = host::convert<T>(x);
    }
  });
}

enum class Task { solve, invert, cholesky };

// The arguments of solve, inv or cholesky. Only `solve` has `b`. Cholesky gives the lower factor, and its `columns` is
// 0.
template <Task task_, class C, class A, class B = A>
struct Systems {
  static constexpr Task task = task_;
  static constexpr bool complex = is_complex<A> || is_complex<B>;

  Loops batch;
  Index order, columns;
  Matrices<C> c;
  Matrices<const A> a;
  Matrices<const B> b = {};

  bool is_worth_threads() const {
    return double(batch.volume()) * order * (order + columns) * (order + 8) >= 8 * host::parallel_elements;
  }

  // Calls factorise(elements) for `width` matrices at a time, and returns whether all calls succeeded. The elements are
  // column-major: the matrix, then the right-hand sides, which it must replace by the solution, and a spare column.
  template <int width, class Factorise>
  bool each(bool parallel, Factorise factorise) const {
    using E = typename Element<complex, width>::type;
    const Index count = batch.volume(), groups = (count + width - 1) / width;
    if (count == 0 || order == 0) return true;
    const Index threads = parallel && parallel_depth() == 0 ? std::min<Index>(omp_get_max_threads(), groups) : 1;
    const Index room = (order * (order + columns + 1) + 31) / 16 * 16;  // No two threads share a cache line.
    E on_stack[(16 << 10) / sizeof(E)];
    const bool is_small = room <= Index(std::size(on_stack)) && threads == 1;
    const std::unique_ptr<void, host::Free> on_heap(is_small ? nullptr : host::allocate(threads * room, sizeof(E)));
    std::atomic<bool> succeeded = true;
    host::share(threads, true, [&](Index first, Index last) {
      E* elements = is_small ? on_stack : static_cast<E*>(on_heap.get()) + first * room;
      const Index end = std::min(count, groups * last / threads * width);
      Index done = groups * first / threads * width;
      for (Cursor at(batch, done); done < end && succeeded.load(std::memory_order_relaxed);) {
        Index in_c[width], in_a[width], in_b[width];
        for (int lane = 0; lane < width; ++lane) {  // Spare lanes repeat the last matrix.
          in_c[lane] = at.out, in_a[lane] = at.a, in_b[lane] = at.b;
          if (++done < end) at.next();
        }
        load<width>(elements, in_a, in_b);
        if (factorise(elements)) store<width>(elements, in_c);
        else succeeded = false;
      }
    });
    return succeeded;
  }

 private:
  template <int width, class E>
  void load(E* elements, const Index* in_a, const Index* in_b) const {
    E* sides = elements + order * order;
    pack<complex, width>(reinterpret_cast<double*>(elements), a, in_a, order, order);
    if constexpr (task == Task::solve) pack<complex, width>(reinterpret_cast<double*>(sides), b, in_b, order, columns);
    if constexpr (task == Task::invert) {
      std::fill_n(sides, order * order, E{});
      for (Index i = 0; i < order; ++i) std::fill_n(reinterpret_cast<double*>(sides + i * (order + 1)), width, 1.0);
    }
  }

  template <int width, class E>
  void store(E* elements, const Index* in_c) const {
    if constexpr (task == Task::cholesky) {
      for (Index j = 1; j < order; ++j) std::fill_n(elements + j * order, j, E{});
      unpack<complex, width>(c, in_c, reinterpret_cast<double*>(elements), order, order);
    } else {
      unpack<complex, width>(c, in_c, reinterpret_cast<double*>(elements + order * order), order, columns);
    }
  }
};

}  // namespace libnodes::native
#pragma GCC visibility pop
