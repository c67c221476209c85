// Copies a node's operands, of any type and strides, to and from a method's workspace.
//
// A method (Eigh, Lu, Qr, ...) is constructed from the two sizes of a problem. It provides the number of `inputs`,
// which come first among its operands; a `slot` for each operand; the `workspace_size`; and `run`, which returns false
// on failure if the method `may_fail`.
#pragma once

#include <initializer_list>

#include "eigh.h"
#include "lu.h"
#include "svd.h"

#pragma GCC visibility push(hidden)
namespace libnodes::dense {

constexpr int most_operands = 4;

struct Operand {
  const void* data;
  Index row, column;  // The strides.
  bool is_conjugated;  // Only an input may be conjugated.
};

// The sizes and the operands of the first problem in a batch.
struct Problem {
  Index rows, columns;
  Operand operands[most_operands];
};

struct Axis {
  Index extent, strides[most_operands];
};

// The distances from the first problem's operands to another problem's.
struct Offsets {
  Index of[most_operands];
};

// Returns the offsets of the problem at a flat position in the batch. The axes go from the slowest to the fastest.
LIBNODES_SMALL Offsets locate(const Axis* axes, int rank, Index position) {
  Offsets offsets{};
  for (int axis = rank - 1; axis >= 0; --axis) {
    const Index rest = axis ? position / axes[axis].extent : 0, index = position - rest * axes[axis].extent;
    for (int k = 0; k < most_operands; ++k) offsets.of[k] += index * axes[axis].strides[k];
    position = rest;
  }
  return offsets;
}

struct Job {
  using Result = bool;  // Whether the method succeeded on every matrix.
  Problem problem;
  std::initializer_list<Axis> batch;

  Index count() const {
    Index product = 1;
    for (const Axis& axis : batch) product *= axis.extent > 0 ? axis.extent : 0;
    return product;
  }
};

// One thread's view of a workspace that interleaves `step` threads, so that a GPU coalesces their accesses.
template <class E>
struct Interleaved {
  E* first;
  Index step;

  LIBNODES_SMALL E& operator[](Index i) const { return first[i * step]; }
  LIBNODES_SMALL Interleaved operator+(Index i) const { return {first + i * step, step}; }
};

// Reads the element at this offset in each lane's problem. at[0] locates the first lane's problem, and the others are
// relative to it. A complex number is read by its parts, which C++ allows for any complex type.
template <class T, class E>
LIBNODES_SMALL E read(const Operand& from, const Offsets* at, int operand, Index offset) {
  using R = RealOf<E>;
  constexpr int parts = 1 + has_parts<T>;
  const auto gathered = [&](int part) {
    const RealOf<T>* const first = static_cast<const RealOf<T>*>(from.data) + ((at->of[operand] + offset) * parts + part);
    R x{};
    if constexpr (std::is_same_v<R, double>) x = double(*first);
    else for (unsigned lane = 0; lane < sizeof x / 8; ++lane) x[lane] = double(first[lane ? at[lane].of[operand] * parts : 0]);
    return x;
  };
  if constexpr (has_parts<T>) return {gathered(0), from.is_conjugated ? -gathered(1) : gathered(1)};
  else return from_real<E>(gathered(0));
}

template <class T, class E>
LIBNODES_SMALL void write(const Operand& to, const Offsets* at, int operand, Index offset, E value) {
  using Part = RealOf<T>;
  constexpr int parts = 1 + has_parts<T>;
  const auto scatter = [&](int part, RealOf<E> x) {
    Part* const first = static_cast<Part*>(const_cast<void*>(to.data)) + ((at->of[operand] + offset) * parts + part);
    if constexpr (std::is_same_v<RealOf<E>, double>) *first = Part(x);
    else for (unsigned lane = 0; lane < sizeof x / 8; ++lane) first[lane ? at[lane].of[operand] * parts : 0] = Part(x[lane]);
  };
  scatter(0, real(value));
  if constexpr (has_parts<T>) scatter(1, imaginary(value));
}

// A method with the types of its operands; an absent operand is void. Nonzero sizes are known at compile time.
template <class Method_, int known_rows, int known_columns, class A, class B, class C, class D>
struct Kernel {
  using Method = Method_;
  static constexpr bool is_known = known_rows && known_columns, is_complex = has_parts<A> || has_parts<B>;
  // `known_workspace_size` is enough for any method at the known sizes.
  static constexpr int known_side = known_rows > known_columns ? known_rows : known_columns;
  static constexpr int known_size = known_rows * known_columns;
  static constexpr int known_workspace_size = 3 * known_side * known_side + 5 * known_side + 2;

  // As in NumPy, the arithmetic has double precision.
  template <class R>
  using Element = std::conditional_t<is_complex, Complex<R>, R>;
  template <int k>
  using Type = std::conditional_t<k == 0, A, std::conditional_t<k == 1, B, std::conditional_t<k == 2, C, D>>>;

  LIBNODES_SMALL static Method method(const Problem& problem) {
    return {known_rows ? known_rows : problem.rows, known_columns ? known_columns : problem.columns};
  }

  // Copies one element of an input to the workspace, or one element of an output from it.
  template <int k, class P>
  LIBNODES_SMALL static void move(const Operand& operand, const Offsets* at, const Slot& slot, P work, Index i, Index j) {
    using E = ElementOf<P>;
    const Index given = i * operand.row + j * operand.column;
    E& element = work[slot.offset + i * slot.row + j * slot.column];
    if constexpr (k < Method::inputs) element = read<Type<k>, E>(operand, at, k, given);
    else write<Type<k>>(operand, at, k, given, slot.is_upper && i > j ? E{} : element);
  }

  // Copies the operands from `k` to `end`. It works in tiles, since one side is usually transposed.
  template <int k, int end, class P>
  LIBNODES_PORTABLE static void move_all(const Problem& problem, const Offsets* at, P work) {
    if constexpr (k < end) {
      if constexpr (!std::is_void_v<Type<k>>) {
        constexpr Index tile = 16;
        const Operand operand = problem.operands[k];
        const Slot slot = method(problem).slot(k);
        for (Index first = 0; first < slot.rows; first += tile)
          for (Index j = 0, last = lesser(slot.rows, first + tile); j < slot.columns; ++j)
            for (Index i = first; i < last; ++i) move<k>(operand, at, slot, work, i, j);
      }
      move_all<k + 1, end>(problem, at, work);
    }
  }

  template <class P>
  LIBNODES_PORTABLE static void load(const Problem& problem, const Offsets* at, P work) {
    move_all<0, Method::inputs>(problem, at, work);
  }

  template <class P>
  LIBNODES_PORTABLE static void store(const Problem& problem, const Offsets* at, P work) {
    move_all<Method::inputs, most_operands>(problem, at, work);
  }

  // Solves one problem in each lane of the workspace's elements.
  template <class P>
  LIBNODES_PORTABLE static bool run(const Problem& problem, const Offsets* at, P work) {
    load(problem, at, work);
    return method(problem).run(work) && (store(problem, at, work), true);
  }
};

}  // namespace libnodes::dense
#pragma GCC visibility pop
