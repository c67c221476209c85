// The interface through which our GPU routines call a library of dense solvers.
#pragma once

#include "../shared/dense/operands.h"
#include "../cuda/solvers/systems.h"

#pragma GCC visibility push(hidden)
namespace libnodes::cuda {

// Column-major matrices of float64 or complex128, one after another. All pointers are to GPU memory.
struct DenseSystems {
  bool is_complex, is_cholesky;
  Index count, order, columns;
  char *a, *b;
  void **each_a, **each_b;
  Index* pivots;  // Room for `order` pivots of each matrix.
  int* statuses;  // A status for each matrix, which is nonzero if its factorisation failed.
};

// The workspaces of a method of dense/, one after another in GPU memory. Each starts with its column-major matrix.
struct Workspaces {
  bool is_complex;
  Index count, pitch;
  char* first;
  int* statuses;  // A status for each matrix, which is nonzero if its iteration did not converge.
  Device& device;
  void* stream;

  void* at(Index matrix, Index offset = 0) const { return first + (matrix * pitch + offset) * (is_complex ? 16 : 8); }
};

// Square matrices that lie one after another without gaps, as the batched routines take them.
struct PackedMatrices {
  Index order;
  void *first, **each;
  double* values;  // `order` for each matrix.
  int* pivots;     // `order` for each matrix, counted from 1.
};

// All operations are ordered on the given stream, and throw on failure.
class DenseSolver {
 public:
  virtual ~DenseSolver() = default;
  virtual void factorise(const DenseSystems& systems, Device& device, void* stream) = 0;
  virtual void solve(const DenseSystems& factorised, void* stream) = 0;

  // No size is zero. The last arguments are offsets in a workspace, at which values are doubles and pivots count from 1.
  virtual void eigh(const Workspaces&, Index n, bool has_vectors, Index values) = 0;
  virtual void svd(const Workspaces&, Index m, Index n, char job, Index values, Index u, Index vh) = 0;  // m >= n.
  // Gives V, not its adjoint. Returns false if the library had to perturb a matrix, and the results are then inexact.
  virtual bool svd_by_polar(const Workspaces&, Index m, Index n, bool is_reduced, Index values, Index u, Index v) = 0;
  virtual void qr(const Workspaces&, Index m, Index n, Index tau) = 0;
  virtual void multiply_out(const Workspaces&, Index m, Index n, Index count, Index q, Index tau) = 0;
  virtual void lu(const Workspaces&, Index m, Index n, Index pivots) = 0;
  virtual void substitute(const Workspaces&, Index m, Index n, bool is_lower, bool is_unit, Index sides) = 0;

  virtual bool has_batched_eigh() = 0;
  virtual void batched_eigh(const Workspaces&, const PackedMatrices&, bool has_vectors) = 0;
  virtual void batched_lu(const Workspaces&, const PackedMatrices&) = 0;
};

struct LibrarySystems {
  using Result = Systems::Result;
  const Systems& systems;
  DenseSolver* library;  // If this is null, our own kernels do the work.
};

struct LibraryJob {
  using Result = dense::Job::Result;
  const dense::Job& job;
  DenseSolver* library;  // If this is null, our own kernels do the work.
};

}  // namespace libnodes::cuda
#pragma GCC visibility pop
