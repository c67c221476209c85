// The host's view of the routines of `linalg`.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

enum class Task { solve, invert, cholesky };

struct Matrices {
  const void* data = nullptr;
  Index row = 0, column = 0;  // The strides.
};

// Only `solve` has a `b`. Cholesky's factor is the lower one, and has no `columns` of right-hand sides.
struct Systems {
  using Result = bool;  // Whether all matrices were regular, or positive definite.
  Loops batch;
  Index order, columns;
  Matrices c, a, b;
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
