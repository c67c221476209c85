// What a routine asks of a library of dense solvers.
#pragma once

#include "../kernels/systems.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// Column-major matrices of float64 or complex128, one after another. All pointers are to GPU memory.
struct DenseSystems {
  bool is_complex, is_cholesky;
  Index count, order, columns;
  char *a, *b;
  void **each_a, **each_b;
  Index* pivots;  // Room for `order` of each matrix.
  int* statuses;  // One for each matrix, which is not zero if it has no factors.
};

// Both are ordered on the stream given. Failures are thrown.
class DenseSolver {
 public:
  virtual ~DenseSolver() = default;
  virtual void factorise(const DenseSystems& systems, Device& device, void* stream) = 0;
  virtual void solve(const DenseSystems& factorised, void* stream) = 0;
};

struct LibrarySystems {
  using Result = Systems::Result;
  const Systems& systems;
  DenseSolver* library;  // Without one, our own kernels do the work.
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
