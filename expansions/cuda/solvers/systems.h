// The arguments of the GPU routines for solve, inv and cholesky.
#pragma once

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

enum class Task { solve, invert, cholesky };

struct Matrices {
  const void* data = nullptr;
  Index row = 0, column = 0;  // The strides.
};

// Only `solve` has `b`. Cholesky gives the lower factor, and its `columns` is 0.
struct Systems {
  using Result = bool;  // Whether all matrices were regular, or positive definite.
  Loops batch;
  Index order, columns;
  Matrices c, a, b;
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
